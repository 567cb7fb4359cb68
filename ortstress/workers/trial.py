"""Runs one trial: sets the sessions up, lets every actor loop over its steps, and gathers the history."""

import contextlib
import functools
import glob
import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ortstress.model.history import History
from ortstress.model.journal import CLOSING, RUNNING
from ortstress.model.steps import SetLogLevel
from ortstress.model.tensors import fresh_copy
from ortstress.model.trial import Mode, Schedule, Thread, Trial
from ortstress.profiling import guards
from ortstress.scheduler.binding import open_core
from ortstress.scheduler.control import Control, FreeRunning
from ortstress.scheduler.scheduler import OwnProcess, Scheduler
from ortstress.targets.interface import RunningCode
from ortstress.workers.actor import Actor
from ortstress.workers.context import PlanContext
from ortstress.workers.provider_profiles import take_profiles
from ortstress.workers.sessions import Sessions

# Reading the two clocks twice differs by less than this, unless the wall clock was set.
_CLOCK_JUMP_NS = 3_000
# Longer than this is slept, which frees the core. Shorter is spun, since a sleep overshoots.
_SPIN_US = 150


class RunningTrial:
    """The sessions and actors of a trial, from set-up to the finished history."""

    def __init__(self, context: PlanContext, trial: Trial, control: Control, code: RunningCode | None = None) -> None:
        self.context = context
        self.history = History(wall_offset=wall_offset())
        self._control = control
        self._code = code
        with _setting_up(context, control):
            if code is not None:
                code.set_up(control, self._history_so_far)
            self.sessions = Sessions(context, trial, control)
        self.shared_feeds = _shared_feeds(context, trial)
        self.actors = [
            Actor(index, thread, context, self.sessions, control, self.shared_feeds, self._code, trial.survey)
            for index, thread in enumerate(trial.threads)
        ]
        self._graphs = [instance.graph for instance in self.sessions.live.values() if instance.graph]
        self._needs_barrier = bool(self._graphs) or not control.controlled
        self._trial = trial

    def add_actor(self) -> Actor:
        """One that is no thread of the program, and is told its steps as it goes."""
        index = len(self.actors)
        thread = Thread(self._trial.thread_name(index), ())
        self.actors.append(
            Actor(index, thread, self.context, self.sessions, FreeRunning(), self.shared_feeds, self._code)
        )
        return self.actors[-1]

    def _begin(self) -> None:
        self.history.begin = self.history.begin or time.monotonic_ns()
        self.context.journal.enter(RUNNING)

    async def start_together(self, part: Callable[[Actor], None], actors: Sequence[Actor] | None = None) -> None:
        """Give each actor a thread, let it capture its graphs, and start all together."""
        actors = self.actors if actors is None else actors
        barrier = threading.Barrier(len(actors), self._begin) if self._needs_barrier else None
        if barrier is None:
            self._begin()

        def on_thread(actor: Actor) -> None:
            actor.take_thread()
            if barrier is not None:
                try:
                    for graph in self._graphs:
                        graph.prepare_lane(actor.index, actor.thread.steps)
                    barrier.wait()
                except threading.BrokenBarrierError:
                    return
                except BaseException:
                    barrier.abort()
                    raise
            part(actor)
            actor.await_async()

        await self.context.threads.perform(
            [functools.partial(on_thread, actor) for actor in actors], self._trial.mode is Mode.LOAD
        )

    def _history_so_far(self) -> History:
        """In a deadlock, while all threads stand still."""
        assert isinstance(self._control, Scheduler)
        self._control.read_record(self.history)
        self.history.calls = [call for actor in self.actors for call in actor.calls_so_far()]
        return self.history

    def finish(self) -> History:
        context, history = self.context, self.history
        context.journal.enter(CLOSING)
        if self._code is not None:
            self._code.end(history)
        self._control.report(history)
        self._graphs.clear()
        history.calls = [call for actor in self.actors for call in actor.calls] + self.sessions.close()
        context.driver.reap()
        # After the sessions are gone: an output must outlive the session that made it.
        for actor in self.actors:
            actor.judge_again()
        history.windows, history.provider_profiles = self.sessions.windows, take_profiles()
        for window in history.windows:
            if not window.endings:  # its session was dropped, and ORT wrote the trace unasked
                written = glob.glob(f"{glob.escape(window.prefix)}_*.json")
                window.path = written[0] if len(written) == 1 else ""
        if history.wall_offset is not None and clock_was_set(history.wall_offset, wall_offset()):
            history.wall_offset = None
        if any(call.traits is SetLogLevel for call in history.calls):
            context.driver.set_log_level(context.plan.process.log_level)
        return history


def _setting_up(context: PlanContext, control: Control) -> contextlib.AbstractContextManager[None]:
    """In a fork, the threads that the set-up starts are scheduled too."""
    if context.held_thread_groups and isinstance(control, Scheduler):
        return control.setting_up(context.held_thread_groups)
    for group in context.held_thread_groups:
        open_core().sched_start_held_threads(group)
    return contextlib.nullcontext()


def _shared_feeds(context: PlanContext, trial: Trial) -> dict[tuple[str, int], dict[str, Any]]:
    if not trial.shares_inputs:
        return {}
    used = {(step.session, step.input) for step in trial.steps if step.action.runs}
    return {
        (name, number): fresh_copy(context.references(context.plan.sessions[name]).feeds[number])
        for name, number in used
    }


def wall_offset() -> int:
    """From the tightest of a few readings, since a thread may be descheduled between two clocks."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


def clock_was_set(offset_before: int, offset_after: int) -> bool:
    return abs(offset_after - offset_before) > _CLOCK_JUMP_NS


async def run_trial(context: PlanContext, trial: Trial, code: RunningCode | None = None) -> History:
    if trial.schedule is not None and not (trial.fresh_process or trial.is_forked or context.warm or code):
        _warm_up(context)
    running = RunningTrial(context, trial, control_for(context, trial, code is not None), code)
    if trial.serial and code is None:
        for actor in running.actors:
            await running.start_together(_perform_one_at_a_time, [actor])
    else:
        await running.start_together(functools.partial(_perform_after_delay, await_each=trial.serial))
    return running.finish()


def control_for(context: PlanContext, trial: Trial, has_code: bool) -> Control:
    # Longer than this without a point is taken for a spin on something that a parked thread holds.
    spin_seconds = 0.25 + 4 * context.plan.run_seconds
    if not has_code:
        return (
            FreeRunning()
            if trial.schedule is None
            else Scheduler(trial.schedule, trial.survey, spin_seconds, None, guards.__file__)
        )
    process = OwnProcess(
        context.journal.waits_outside,
        sequence=[index for index, thread in enumerate(trial.threads) for _ in thread.steps if trial.serial],
        is_parallel=trial.mode is Mode.FREE,
        numbers_native_apart=not trial.is_forked,
    )
    return Scheduler(
        trial.schedule or Schedule(tuple(range(len(trial.threads)))),
        trial.survey,
        spin_seconds,
        process,
        guards.__file__,
    )


def _warm_up(context: PlanContext) -> None:
    """Gets ORT's once-per-process work done, so that a position means the same in every worker."""
    context.warm = True
    for plan in context.plan.sessions.values():
        # An expensive model's trials warm its kept session instead.
        if plan.graph is None and not (plan.is_expensive and not plan.profiles_from_start):
            session = context.driver.open(plan, context.trace_prefix())
            context.warm_up(session, context.references(plan).feeds[0], context.driver.run_options())
            session.end_profiling()


def _perform_after_delay(actor: Actor, await_each: bool) -> None:
    delay = actor.thread.delay_us
    if delay > _SPIN_US:
        time.sleep(delay / 1e6)
    elif delay:
        until = time.monotonic_ns() + 1000 * delay
        while time.monotonic_ns() < until:
            select.select([], [], [], 0)  # lets go of the GIL
    actor.control.enter(actor.index)
    try:
        actor.calls += actor.take_steps(await_each=await_each)
        actor.await_async()
    finally:
        actor.control.leave()


def _perform_one_at_a_time(actor: Actor) -> None:
    actor.calls += actor.take_steps(await_each=True)
