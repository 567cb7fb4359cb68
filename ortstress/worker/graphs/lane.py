"""Lanes: a thread that captures its graphs during set-up and afterwards only replays them.

Guarantees, unless a scenario opts out:
- Every session exists before the first capture, and captures happen one at a time, each on the
  thread that will replay it, before any actor starts.
- A window that opens mid-run causes no capture and no rebinding. The profiled twin for each
  start_profiling step is made and captured during set-up too, with buffers of its own.
"""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Sequence
from typing import Any

from ortstress.data.history import Call
from ortstress.data.plan import SessionPlan
from ortstress.data.steps import Replay
from ortstress.data.tensors import Array
from ortstress.data.trial import Step
from ortstress.profiling.session import ProfiledSession
from ortstress.profiling.windows import Session
from ortstress.worker.context import PlanContext
from ortstress.worker.graphs.devices import Device, device_for
from ortstress.worker.reference import References

UNCAPTURED = -1
# Capture mode is global to the process: while one thread captures, no other may allocate.
_capturing = threading.Lock()
# For providers that are not safe across sessions.
_device_lock = threading.Lock()


class _Graph:
    """One graph id on one session, with its fixed buffers."""

    def __init__(
        self, context: PlanContext, device: Device, session: Session, plan: SessionPlan, number: int, graph_id: int
    ) -> None:
        references = context.references(plan)
        self._device = device
        self._binding = session.io_binding()
        self._options = context.driver.run_options()
        self._options.add_run_config_entry("gpu_graph_id", str(graph_id))
        self._inputs = {name: device.allocate(session, like) for name, like in references.feeds[number].items()}
        self._outputs = [device.allocate(session, parts[0]) for parts in references.expected[number]]
        for name, buffer in self._inputs.items():
            device.bind(self._binding, name, buffer, is_input=True)
        for name, buffer in zip(plan.output_types, self._outputs, strict=True):
            device.bind(self._binding, name, buffer, is_input=False)
        self.written = -1

    def write(self, references: References, number: int) -> None:
        for name, array in references.feeds[number].items():
            self._device.write(self._inputs[name], array)
        self.written = number

    def launch(self, session: Session) -> None:
        session.run_with_iobinding(self._binding, self._options)

    def read(self) -> list[Array]:
        return self._device.read(self._binding, self._outputs)


class GraphSession:
    def __init__(self, context: PlanContext, plan: SessionPlan, twins: int) -> None:
        assert plan.graph is not None
        self._context = context
        self._settings = plan.graph
        self._device = device_for(plan)
        self._plan = dataclasses.replace(
            plan, provider_options=plan.provider_options | self._device.provider_options(plan.graph.capture)
        )
        self._references = context.references(plan)
        shapes = [[array.shape for array in feed.values()] for feed in self._references.feeds]
        # Inputs of equal shapes share a graph.
        self._siblings = [[n for n, other in enumerate(shapes) if other == shape] for shape in shapes]
        self._sessions: list[Session] = []
        self._graphs: dict[tuple[int, int], _Graph] = {}
        self._spares = [self._create(context.trace_prefix()) for _ in range(twins)]
        self._has_base = False
        self._lock: Any = _device_lock if plan.graph.device_lock else contextlib.nullcontext()

    def _create(self, prefix: str | None) -> Session:
        self._sessions.append(self._context.driver.open(self._plan, prefix))
        return self._sessions[-1]

    def open(self, prefix: str | None) -> Session:
        if self._has_base:
            return self._spares.pop()
        self._has_base = True
        return self._create(prefix)

    def _graph_id(self, thread: int, action: Replay, input: int) -> int:
        """Positive for a captured graph. Uncaptured runs get the negative, to have their own buffers."""
        lane = thread if self._settings.shared_session else 0
        number = 1 + lane * self._plan.input_count + self._siblings[input][0]
        return number if self._settings.capture and action.captured else -number

    def prepare_lane(self, thread: int, steps: Sequence[Step]) -> None:
        mine = {
            self._graph_id(thread, step.action, step.input): step
            for step in steps
            if isinstance(step.action, Replay) and step.session == self._plan.name
        }
        with contextlib.nullcontext() if self._settings.racing_captures else _capturing:
            for session in self._sessions:
                for graph_id, step in mine.items():
                    graph = self._graphs[id(session), graph_id] = _Graph(
                        self._context, self._device, session, self._plan, step.input, max(graph_id, UNCAPTURED)
                    )
                    graph.write(self._references, step.input)
                    graph.launch(session)
                    graph.read()
                    self._context.journal.enter(self._context.journal.phase)

    def replay(self, thread: int, profiled: ProfiledSession, action: Replay, call: Call) -> list[Array]:
        graph_id = self._graph_id(thread, action, call.input)
        call.uncaptured = graph_id < 0
        with profiled.lease() as session, self._lock:
            graph = self._graphs[id(session), graph_id]
            # Never the input that the buffers hold already, or a launch that did nothing would pass.
            siblings = self._siblings[call.input]
            call.input = siblings[(siblings.index(graph.written) + 1) % len(siblings)]
            if not action.stale:
                graph.write(self._references, call.input)
            call.launched = time.monotonic_ns()
            graph.launch(session)
            outputs = graph.read()
            call.end = time.monotonic_ns()
            return outputs


def trace_of_replays(context: PlanContext, plan: SessionPlan) -> str:
    """Captures a graph per shape, then launches once per input."""
    graphs = GraphSession(context, plan, twins=0)
    session = graphs.open(context.trace_prefix())
    steps = [Step.of(Replay(), plan.name, number) for number in range(plan.input_count)]
    graphs.prepare_lane(0, steps)
    for step in steps:
        graphs._graphs[id(session), graphs._graph_id(0, Replay(), step.input)].launch(session)
    return str(session.end_profiling())
