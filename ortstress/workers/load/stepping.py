"""A load's thread that takes any steps, through the step loop that trials use."""

import itertools
import time
from collections.abc import Iterator

from ortstress.model.load import PackedRows, is_request
from ortstress.model.trial import Step
from ortstress.workers.actor import Actor
from ortstress.workers.load.arrivals import Arrivals
from ortstress.workers.load.handover import take_all

# How long after the end an open loop may work off the arrivals that were due before it.
_GRACE_NS = 2_000_000_000


class SteppingCaller:
    def __init__(self, actor: Actor, arrivals: Arrivals | None) -> None:
        self._actor = actor
        makes_requests = any(is_request(step.action) for step in actor.thread.steps)
        self._arrivals = arrivals if makes_requests else None
        # When the step in hand was due, or 0 if it waited for no arrival.
        self._due = 0
        self._numbers: list[int] = []

    def repeat(self, begin: int, deadline: int) -> None:
        actor = self._actor
        for call in actor.take_steps(self._steps_until(begin, deadline), await_each=True):
            if call.traits.is_async:
                actor.context.driver.reap()
            if is_request(call.traits) and not (call.error or call.mismatch):
                due = self._due or call.launched or call.begin
                self._numbers += (call.step, call.input, call.instance, due, call.begin, call.end)
                if call.trace_prefix:
                    actor.calls.append(call)
            elif not call.traits.is_idle:
                actor.calls.append(call)

    def _steps_until(self, begin: int, deadline: int) -> Iterator[tuple[int, Step]]:
        last_start = deadline + _GRACE_NS if self._arrivals else deadline
        for number, step in itertools.cycle(enumerate(self._actor.thread.steps)):
            self._due = 0
            if self._arrivals and is_request(step.action):
                self._due = self._arrivals.await_next(begin, deadline)
            if self._due >= deadline or time.monotonic_ns() >= last_start:
                return
            yield number, step

    def take_rows(self) -> PackedRows:
        return PackedRows.of(take_all(self._numbers))
