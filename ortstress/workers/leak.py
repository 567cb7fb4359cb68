"""Runs a leak trial: repeats a program in rounds that double, and samples memory between them."""

import math
import random
import time
from typing import Protocol

from ortstress.model.history import History
from ortstress.model.memory import NEW_SESSIONS, NEW_SHAPES, MemoryRecord
from ortstress.model.plan import LOG_LEVELS
from ortstress.model.tensors import fresh_copy, resized
from ortstress.model.trial import Trial
from ortstress.scheduler.control import FreeRunning
from ortstress.targets.interface import RunningCode
from ortstress.workers.actor import Actor
from ortstress.workers.context import PlanContext
from ortstress.workers.drivers.base import is_from_ort
from ortstress.workers.memory import forget_peak, peak_resident_bytes, sample_memory
from ortstress.workers.trial import RunningTrial

# The round after the warm-up is often part of it still, so one more is needed to see memory at rest.
_LEAST_SAMPLES = 3
# Memory at rest after this many calls is not looked at further, however fast they were.
_ENOUGH_CALLS = 4096
# Memory that still grows after this many is a leak, whatever limit it may have.
_MOST_CALLS = 1 << 16
# The same for sessions, which are far slower to make, and of which nothing caches thousands.
_MOST_SESSIONS = 1 << 10
# The first sessions always grow a little. That is followed for only this share of the time.
_SHARE_FOR_FAINT_GROWTH = 0.25
# A leak that takes this much in a round is plain, and must not fill the machine.
_MOST_BYTES_IN_A_ROUND = 128 << 20
# Time spent waiting for a core does not count, but stretches a look by no more than this.
_MOST_STRETCH = 2


class _Program(Protocol):
    # So far.
    calls: int
    runs: int
    # How many passes it can make.
    most_passes: float

    async def repeat(self, passes: int) -> None: ...


class _Steps:
    """A pass is each thread's steps, once."""

    def __init__(self, running: RunningTrial, trial: Trial) -> None:
        self._running = running
        self._groups = [[actor] for actor in running.actors] if trial.serial else [running.actors]
        counted = trial.steps
        if trial.look.varies == NEW_SESSIONS:
            counted = [step for step in counted if step.action.changes_lifetime]
        self._calls_per_pass = len(counted)
        self._runs_per_pass = sum(step.action.runs for step in trial.steps)
        self.calls = self.runs = 0
        self.most_passes = math.inf

    async def repeat(self, passes: int) -> None:
        def act(actor: Actor) -> None:
            actor.holds_outputs = False
            for _ in range(passes):
                for call in actor.take_steps(await_each=True):
                    if not actor.calls and (call.mismatch or (call.error and not call.terminated)):
                        actor.calls.append(call)
                actor.context.driver.reap()

        for group in self._groups:
            await self._running.start_together(act, group)
        self.calls += passes * self._calls_per_pass
        self.runs += passes * self._runs_per_pass


class _NewShapes:
    """A pass is one run on a shape that the session has not seen. It has no reference, so it is not judged."""

    def __init__(self, running: RunningTrial, trial: Trial) -> None:
        self._running = running
        (self._session,) = trial.sessions
        plan = running.context.plan.sessions[self._session]
        self._ranges = plan.ranges
        self._feed = running.context.references(plan).feeds[0]
        self.most_passes: float = math.prod(each.high - each.low + 1 for each in plan.ranges)
        # Shape number 0 is the largest, and comes first, so that the arena has no later cause to grow.
        others = range(1, int(min(self.most_passes, 1 << 62)))
        self._order = [0, *random.Random(0).sample(others, min(len(others), _MOST_CALLS))]
        self.calls = self.runs = 0

    async def repeat(self, passes: int) -> None:
        def act(actor: Actor) -> None:
            journal, options = actor.context.journal, actor.context.driver.run_options()
            options.log_severity_level = LOG_LEVELS.index("fatal")
            for number in self._order[self.calls : self.calls + passes]:
                journal.progress[actor.index] += 1
                self._run(actor, number, options)
                journal.progress[actor.index] += 1

        await self._running.start_together(act)
        self.calls += passes

    def _run(self, actor: Actor, number: int, options: object) -> None:
        feed = dict(self._feed)
        for dim in self._ranges:
            number, below_high = divmod(number, dim.high - dim.low + 1)
            for name, axes in dim.axes.items():
                for axis in axes:
                    feed[name] = resized(feed[name], axis, dim.high - below_high)
        try:
            actor.sessions.get(self._session).profiled.run(None, fresh_copy(feed), options)
            self.runs += 1
        except Exception as error:
            # A model may refuse some sizes, or these values at this size.
            if not is_from_ort(error):
                raise


class _Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    @property
    def seconds(self) -> float:
        wall, cpu = time.monotonic() - self._wall, time.process_time() - self._cpu
        return max(min(wall, cpu), wall / _MOST_STRETCH)


def _wants_another_round(trial: Trial, record: MemoryRecord, seconds: float) -> bool:
    """It would take as long as all before it."""
    growth, calls = record.growth(trial.look), record.samples[-1].calls
    if record.shows_leak(trial.look) and growth.bytes_per_call * calls / 2 >= _MOST_BYTES_IN_A_ROUND:
        return False
    most_calls, more_seconds = _MOST_CALLS, trial.look.confirm_seconds
    if len(record.samples) < _LEAST_SAMPLES:
        return 2 * seconds <= trial.leak_seconds + more_seconds
    if not growth.goes_on:
        most_calls, more_seconds = _ENOUGH_CALLS, 0
    elif trial.look.varies == NEW_SESSIONS:
        most_calls = _MOST_SESSIONS
        if not growth.is_clear:
            more_seconds *= _SHARE_FOR_FAINT_GROWTH
    return calls < most_calls and 2 * seconds <= trial.leak_seconds + more_seconds


async def run_leak_trial(context: PlanContext, trial: Trial, code: RunningCode | None = None) -> History:
    forget_peak()
    running = RunningTrial(context, trial, FreeRunning(), code)
    program: _Program = _NewShapes(running, trial) if trial.look.varies == NEW_SHAPES else _Steps(running, trial)
    record, stopwatch, passes = MemoryRecord(), _Stopwatch(), 0
    while True:
        await program.repeat(passes or 1)
        passes += passes or 1
        record.samples.append(sample_memory(program.calls))
        has_failed = any(actor.calls for actor in running.actors)
        if has_failed or 2 * passes > program.most_passes or not _wants_another_round(trial, record, stopwatch.seconds):
            break
    record.runs, record.peak_resident = program.runs, peak_resident_bytes()
    running.history.memory_record = record
    return running.finish()
