"""One graph id on one session, with its fixed buffers."""

import numpy as np

from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import Array
from ortstress.profiling.windows import Session
from ortstress.workers.context import PlanContext
from ortstress.workers.graphs.devices import Device

# The graph id with which ORT captures nothing.
_UNCAPTURED = -1


class Graph:
    def __init__(
        self, context: PlanContext, device: Device, session: Session, plan: SessionPlan, like: int, graph_id: int
    ) -> None:
        """Its buffers have the shapes of input number `like`. With a negative id it is never captured."""
        self._references = references = context.references(plan)
        self._device = device
        self._session = session
        self._binding = session.io_binding()
        self._options = context.driver.run_options()
        self._options.add_run_config_entry("gpu_graph_id", str(max(graph_id, _UNCAPTURED)))
        self._inputs = {name: device.allocate(session, array) for name, array in references.feeds[like].items()}
        self._outputs = [device.allocate(session, self._answer(like)[n]) for n in range(len(plan.output_types))]
        for name, buffer in self._inputs.items():
            device.bind(self._binding, name, buffer, is_input=True)
        for name, buffer in zip(plan.output_types, self._outputs, strict=True):
            device.bind(self._binding, name, buffer, is_input=False)
        # The number of the input that the buffers hold.
        self.written = like
        self._alike: dict[tuple[int, int], bool] = {}

    def _answer(self, number: int) -> list[Array]:
        return [parts[0] for parts in self._references.expected[number]]

    def _would_pass_for(self, number: int) -> bool:
        """Whether the answer that the buffers hold is right for this input too, as it is with fixed inputs."""
        pair = self.written, number
        if pair not in self._alike:
            self._alike[pair] = self._references.mismatch(number, self._answer(self.written)) is None
        return self._alike[pair]

    def stage(self, number: int, stale: bool = False) -> None:
        """Readies the buffers so that only a real launch on this input leaves the right answer in them."""
        feed = self._references.feeds[number]
        if stale:
            if self._would_pass_for(number):
                # What another request might have left. Zeros and ones are in range for any index.
                for name, array in feed.items():
                    self._device.write(self._inputs[name], np.full_like(array, not array.any()))
            return
        if self._would_pass_for(number):
            for buffer, array in zip(self._outputs, self._answer(number), strict=True):
                self._device.write(buffer, _far_from(array))
        for name, array in feed.items():
            self._device.write(self._inputs[name], array)
        self.written = number

    def launch(self) -> list[Array]:
        """Returns the outputs, once they are on the host."""
        self._session.run_with_iobinding(self._binding, self._options)
        return self._device.read(self._binding, self._outputs)


def _far_from(array: Array) -> Array:
    if array.dtype.kind in "biu":
        return np.asarray(~array)
    return np.where(np.isnan(array), 0, np.nan).astype(array.dtype)
