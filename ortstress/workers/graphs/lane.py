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

from ortstress.model.history import Call
from ortstress.model.plan import SessionPlan
from ortstress.model.steps import Replay
from ortstress.model.tensors import Array
from ortstress.model.trial import Step
from ortstress.profiling.session import GuardedSession
from ortstress.profiling.windows import Session
from ortstress.workers.context import PlanContext
from ortstress.workers.graphs import faults
from ortstress.workers.graphs.devices import device_for
from ortstress.workers.graphs.graph import Graph

# Capture mode is global to the process: while one thread captures, no other may allocate.
_capturing = threading.Lock()
# For providers that are not safe across sessions.
_device_lock = threading.Lock()


class GraphSession:
    def __init__(self, context: PlanContext, plan: SessionPlan, twins: int) -> None:
        assert plan.graph is not None
        self._context = context
        self._settings = plan.graph
        with faults.while_setting_up(plan.name):
            self._device = device_for(plan)
        self._plan = dataclasses.replace(
            plan, provider_options=plan.provider_options | self._device.provider_options(plan.graph.capture)
        )
        self._references = context.references(plan)
        shapes = [[array.shape for array in feed.values()] for feed in self._references.feeds]
        # Inputs of equal shapes share a graph.
        self._siblings = [[n for n, other in enumerate(shapes) if other == shape] for shape in shapes]
        self._sessions: list[Session] = []
        # By the session's id() and the graph's id.
        self._graphs: dict[tuple[int, int], Graph] = {}
        self._spares = [self._create(context.trace_prefix()) for _ in range(twins)]
        self._has_base = False
        self._lock: Any = _device_lock if plan.graph.device_lock else contextlib.nullcontext()
        faults.keep_after_a_fault(self)

    def _create(self, prefix: str | None) -> Session:
        with faults.while_setting_up(self._plan.name):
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
        """A fault here becomes the error of the lane's replays."""
        with contextlib.nullcontext() if self._settings.racing_captures else _capturing:
            if not faults.first():
                with faults.noting("while capturing: "):
                    self._capture(thread, steps)

    def _capture(self, thread: int, steps: Sequence[Step]) -> None:
        inputs = {
            self._graph_id(thread, step.action, step.input): step.input
            for step in steps
            if isinstance(step.action, Replay) and step.session == self._plan.name
        }
        for session in self._sessions:
            for graph_id, input_number in inputs.items():
                graph = Graph(self._context, self._device, session, self._plan, input_number, graph_id)
                self._graphs[id(session), graph_id] = graph
                graph.stage(input_number)
                graph.launch()
                self._context.journal.enter(self._context.journal.phase)

    def replay(self, thread: int, profiled: GuardedSession, action: Replay, call: Call) -> list[Array] | None:
        """None after a fault of the device, in this lane or another. Then `call` has the error."""
        graph_id = self._graph_id(thread, action, call.input)
        call.uncaptured = graph_id < 0
        if not faults.first():
            with faults.noting(), profiled.lease() as session, self._lock:
                graph = self._graphs[id(session), graph_id]
                # Not the input that the buffers hold already, or a launch that did nothing would pass.
                siblings = self._siblings[call.input]
                call.input = siblings[(siblings.index(graph.written) + 1) % len(siblings)]
                graph.stage(call.input, action.stale)
                call.launched = time.monotonic_ns()
                outputs = graph.launch()
                call.end = time.monotonic_ns()
                return outputs
        call.error = faults.first()
        return None

    def trace_of_replays(self) -> str:
        session = self.open(self._context.trace_prefix())
        steps = [Step.of(Replay(), self._plan.name, number) for number in range(self._plan.input_count)]
        with faults.while_setting_up(self._plan.name):
            self._capture(0, steps)
            for step in steps:
                self._graphs[id(session), self._graph_id(0, Replay(), step.input)].launch()
        return str(session.end_profiling())


def trace_of_replays(context: PlanContext, plan: SessionPlan) -> str:
    """Captures a graph per shape, then launches once per input."""
    return GraphSession(context, plan, twins=0).trace_of_replays()
