"""Runs a load: its threads repeat their steps until the time is up, and the results stream out in ticks."""

import gc
import json
import time

import anyio

from ortstress.model.channel import Channel
from ortstress.model.history import Call, History
from ortstress.model.load import Tick, is_request
from ortstress.model.memory import MemoryRecord
from ortstress.model.trial import Trial
from ortstress.scheduler.control import FreeRunning
from ortstress.scheduler.libraries import at_full_speed
from ortstress.targets.interface import RunningCode
from ortstress.workers.actor import Actor
from ortstress.workers.context import PlanContext
from ortstress.workers.load.arrivals import Arrivals
from ortstress.workers.load.flat_out import FlatOutCaller, can_run_flat_out
from ortstress.workers.load.handover import take_all
from ortstress.workers.load.rotation import Rotation
from ortstress.workers.load.stepping import SteppingCaller
from ortstress.workers.memory import forget_peak, peak_resident_bytes, resident_bytes, sample_memory
from ortstress.workers.trial import RunningTrial, clock_was_set, wall_offset

# Each tick costs the load and its supervisor a millisecond or two.
_TICK_SECONDS = 0.25
# Commands are read once a tick. Once they come, a visitor or the next window is waiting for them.
_COMMANDED_TICK_SECONDS = 0.1
# About as often as a flat-out thread writes its progress.
_GUARD_POLL_SECONDS = 0.005


def _has_windows(context: PlanContext, trial: Trial) -> bool:
    """Of its own. A visitor may ask for one later."""
    is_profiled = any(plan.profiles_from_start for plan in context.plan.sessions.values())
    return is_profiled or trial.rotates_windows or any(step.action.profiles for step in trial.steps)


class _RunningLoad:
    def __init__(self, context: PlanContext, trial: Trial, channel: Channel, code: RunningCode | None) -> None:
        assert trial.load is not None
        self._channel = channel
        self._rotates_windows = trial.rotates_windows
        self._duration = int(trial.load.seconds * 1e9)
        self._trial = RunningTrial(context, trial, FreeRunning(), code)
        self._arrivals = None
        if trial.load.rate and any(is_request(step.action) for step in trial.steps):
            self._arrivals = Arrivals(trial.load.rate, trial.load.seed, context.journal)
        actors = list(self._trial.actors)
        self._callers = [self._caller(trial, actor) for actor in actors]
        self._keeper = self._trial.add_actor()
        self._rotation = Rotation(self._keeper, actors, trial.load, self._put_runs_under_guards)
        if _has_windows(context, trial):
            self._put_runs_under_guards()
        self._offset = wall_offset()

    def _caller(self, trial: Trial, actor: Actor) -> FlatOutCaller | SteppingCaller:
        actor.holds_outputs, actor.repeats_steps = False, True
        if self._arrivals is None and can_run_flat_out(trial, actor):
            return FlatOutCaller(actor)
        return SteppingCaller(actor, self._arrivals)

    def _put_runs_under_guards(self) -> None:
        """Returns once no run in flight has bypassed its guard, so that a window may open."""
        progress = self._trial.context.journal.progress
        for index, caller in enumerate(self._callers):
            if isinstance(caller, FlatOutCaller):
                caller.use_guards()
                # An even count means that the thread has not begun, or has finished.
                before = progress[index]
                while before % 2 and progress[index] == before:
                    time.sleep(_GUARD_POLL_SECONDS)

    @property
    def _begin(self) -> int:
        """0 until the threads have been let go."""
        return self._trial.history.begin

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_ticking)
            await self._trial.start_together(self._act)
            group.cancel_scope.cancel()

    def _act(self, actor: Actor) -> None:
        if actor is self._keeper:
            self._rotation.keep(self._begin + self._duration)
        else:
            self._callers[actor.index].repeat(self._begin, self._begin + self._duration)

    async def _keep_ticking(self) -> None:
        seconds = _COMMANDED_TICK_SECONDS if self._rotates_windows else _TICK_SECONDS
        while True:
            await anyio.sleep(seconds)
            if self._begin:
                while message := self._channel.receive(timeout=0):
                    self._rotation.commands.put(json.loads(message[1]))
                    seconds = _COMMANDED_TICK_SECONDS
                self._channel.send("tick", self._tick())

    def finish(self) -> History:
        """Sends the last tick. The history holds only what no tick has told."""
        record = MemoryRecord([sample_memory(0)], peak_resident=peak_resident_bytes())
        history = self._trial.finish()
        tick = self._tick(last_calls=history.calls)
        if self._arrivals is not None:
            tick.missed = self._arrivals.count_missed(self._begin, self._begin + self._duration)
        self._channel.send("tick", tick)
        return History(begin=self._begin, memory_record=record, code=history.code)

    def _tick(self, last_calls: list[Call] | None = None) -> Tick:
        windows, actors = self._trial.sessions.windows, self._trial.actors
        # The order matters. An answer comes no earlier than the window that its command ended, and
        # the calls that ended a window come in its tick or a later one.
        answers = take_all(self._rotation.answers)
        ended = [window for window in windows if window.endings or last_calls is not None]
        for window in ended:
            windows.remove(window)
        earlier_offset, self._offset = self._offset, wall_offset()
        return Tick(
            begin=self._begin,
            now=time.monotonic_ns(),
            resident_bytes=resident_bytes(),
            resting_bytes=take_all(self._rotation.resting_bytes),
            wall_offset=None if clock_was_set(earlier_offset, self._offset) else self._offset,
            tids=[actor.tid for actor in actors],
            rows=[caller.take_rows() for caller in self._callers],
            calls=[call for actor in actors for call in take_all(actor.calls)] if last_calls is None else last_calls,
            windows=ended,
            # One that came with its session has been open since the earliest time.
            open_since=min((window.opening.begin if window.opening else 1 for window in windows), default=0),
            answers=answers,
        )


async def run_load(context: PlanContext, trial: Trial, channel: Channel, code: RunningCode | None) -> History:
    forget_peak()
    load = _RunningLoad(context, trial, channel, code)
    # A worker collects only between trials, and this one may last for days.
    gc.enable()
    try:
        with at_full_speed():
            await load.run()
    finally:
        gc.disable()
    return load.finish()
