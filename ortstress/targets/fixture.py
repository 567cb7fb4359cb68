"""The user's state under the scheduler: the set-up, some calls, the check, and what was seen of them."""

import dataclasses
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from time import monotonic, monotonic_ns
from typing import Any

from ortstress.adapters import attempts
from ortstress.adapters.clock import clock
from ortstress.adapters.randomness import draws, own_stream
from ortstress.adapters.world import UserThread, acting_as, world
from ortstress.errors import BadInput
from ortstress.model.code import Awaits
from ortstress.model.sites import python_site
from ortstress.model.trial import Interruption
from ortstress.scheduler.binding import api
from ortstress.scheduler.scheduler import Scheduler
from ortstress.targets.awaiting import Awaited
from ortstress.targets.background import blockages_of, pending_timeouts, thread_errors, waiting_for_ever
from ortstress.targets.judging.observations import AFTERWARDS, Conditions, Ending, Observed, Request, Seen, ThreadError
from ortstress.targets.judging.values import Disturbance, Result, result_of_error
from ortstress.targets.loading.loader import Loader
from ortstress.targets.points.trace_function import set_trace
from ortstress.targets.points.tracing import Tracer
from ortstress.targets.state import State

# A result that is a shared buffer can change before its caller has read it.
RETURNED = python_site("the return, before the caller reads the result")
CALLING = python_site("the start of a call")


class Fixture:
    """The thread that makes it is the director: it sets up, and it ends."""

    def __init__(
        self, loader: Loader, scheduler: Scheduler, tracer: Tracer, names: Sequence[str], conditions: Conditions
    ) -> None:
        self.scheduler = scheduler
        self.callers = [UserThread(scheduler, slot, name, is_caller=True) for slot, name in enumerate(names)]
        self.calls: list[Observed] = []
        self._plan = loader.plan
        self._state = State(loader)
        self._tracer = tracer
        self._conditions = conditions
        self._director = UserThread(scheduler, scheduler.core.sched_current(), "the set-up", is_caller=True)
        self._in_progress: dict[UserThread, Observed] = {}
        self._ending: Ending | None = None
        self._awaits: list[Awaits] = []
        # What the director is in: "check" or "shutdown".
        self._stage = ""
        self._setup_seconds = 0.0

    def set_up(self) -> None:
        began = monotonic()
        world.scheduler, world.on_start = self.scheduler, self._tracer.start
        world.before_handing_over = self._tracer.hand_over
        clock.start(self._conditions.stride)
        draws.begin_set_up()
        self._direct(self._state.set_up)
        draws.end_set_up(self._conditions.seed)
        self._setup_seconds, world.is_setting_up = monotonic() - began, False
        self._director.name = "the call afterwards"

    def _direct(self, work: Callable[[], Any]) -> Any:
        self._director.ident = threading.get_ident()
        with acting_as(self._director):
            self._tracer.start(self._director, makes_points=False)
            try:
                return work()
            finally:
                set_trace(None)

    def call(
        self, thread: UserThread, request: Request, step: int = 0, interruption: Interruption | None = None
    ) -> Observed:
        """On that thread."""
        thread.ident, outer_trace = threading.get_ident(), sys.gettrace()
        tried = attempts.in_progress[thread] = attempts.Attempts(thread, to_fail=Counter(dict(request.failing)))
        attempts.of_this_context.set(tried)
        watch, before = Awaited(interruption or request.interruption, thread), _waits_so_far(thread)
        call = self._in_progress[thread] = Observed(request, Result(is_stuck=True), step, monotonic_ns())

        is_racing = thread is not self._director
        recorder = self._tracer.recorder if is_racing else None

        def before_lines(function: Any) -> None:
            if recorder is not None:
                recorder.begin_step(thread, step)
            self._tracer.point(thread, CALLING)
            if recorder is not None:
                recorder.note_call(thread, function)
            self._tracer.start(thread, makes_points=is_racing)

        def after_lines(returned: Sequence[Any]) -> None:
            set_trace(None)
            for value in returned:
                self._tracer.point(thread, RETURNED)
                if recorder is not None:
                    recorder.note_result(thread, value)

        with acting_as(thread), own_stream(request.stream):
            result = self._state.call(request, watch, before_lines, after_lines)
        set_trace(outer_trace)
        result.disturbance = _disturbance(request, tried, watch, list(map(int.__sub__, _waits_so_far(thread), before)))
        result.has_deadline = tried.has_deadline
        if watch.awaits and request.thread >= 0:
            self._awaits.append(Awaits(request.thread, step, watch.awaits, watch.listens))
        self.calls.append(call := dataclasses.replace(call, result=result, end=monotonic_ns()))
        del attempts.in_progress[thread], self._in_progress[thread]
        thread.awaits = None
        return call

    def end(self, afterwards: Sequence[Request]) -> None:
        """Once the callers have left: the background work comes to rest, around the check, and more calls follow."""
        core = self.scheduler.core
        core.sched_begin_teardown()
        core.sched_rest(api.NO_TIMERS)
        ending = self._ending = Ending(pending_timeouts=len(pending_timeouts()))
        if self._tracer.survey is not None:
            self._tracer.survey.note_calls_have_ended()
        if not self._plan.checks_before_sleeps:
            core.sched_rest(api.ONLY_SLEEPS)
        self._stop_recording()
        self._stage = "check"
        ending.failed_check = self._direct(self._state.check)
        self._stage = ""
        core.sched_rest(api.ALL_TIMERS)
        ending.thread_errors, ending.waiting = thread_errors(), waiting_for_ever()
        ending.finished = {thread.function for thread in world.started if thread.is_done}
        self.scheduler.stop_preempting()
        for request in afterwards:
            assert request.thread == AFTERWARDS
            self.call(self._director, request)
        self._shut_down(ending)

    def end_early(self) -> None:
        """As a server does whose time for a graceful shutdown is up. What the jobs then raise harms nobody."""
        self.scheduler.core.sched_begin_teardown()
        ending = self._ending = Ending()
        world.note_event(self._director, "the app is shut down")
        self._shut_down(ending)
        self._stage = ""
        self.scheduler.core.sched_rest(api.NO_TIMERS)

    def _shut_down(self, ending: Ending) -> None:
        self._stage = "shutdown"
        if (failed := self._direct(self._state.shut_down)) is not None:
            ending.thread_errors.append(ThreadError("", None, failed, "shutdown"))

    def _stop_recording(self) -> None:
        if self._tracer.recorder is not None:
            self._tracer.recorder.stop()

    def seen(self) -> Seen:
        self._stop_recording()
        return Seen(
            moves=self._tracer.recorder.moves() if self._tracer.recorder else None,
            calls=self.calls,
            ending=self._ending,
            seconds=world.seconds,
            has_started_threads=bool(world.started),
            has_unscheduled_thread=world.has_unscheduled_thread,
            reads_clock=clock.was_read,
            draws_random=draws.by_calls,
            draws_unrepeatably=draws.are_unrepeatable,
            setup_seconds=self._setup_seconds,
            trail=self._tracer.trail,
            events=world.events,
            awaits=self._awaits,
            director=self._director.record.number,
            loop_threads=[thread.record.number for thread in world.started if thread.runs_loop],
        )

    def seen_in_deadlock(self) -> Seen | None:
        """While all threads stand still. None if no thread is stuck in the user's code."""
        if world.is_setting_up:
            (key, what), (blockage,) = self._state.stage, blockages_of([self._director])
            raise BadInput(f"{key}: {what} never ends: it waits at {blockage.where}, and nothing is left to wake it.")
        seen = self.seen()
        if self._stage and self._ending is not None:
            endless = result_of_error(AssertionError("it never returns"), "")
            if self._stage == "check":
                self._ending.failed_check = endless
            else:
                self._ending.thread_errors.append(ThreadError("", None, endless, "shutdown"))
            return seen
        seen.calls += [dataclasses.replace(call, end=monotonic_ns()) for call in self._in_progress.values()]
        stuck = sorted(self._in_progress, key=lambda thread: thread.slot)
        seen.blockages = blockages_of(stuck) + waiting_for_ever()
        return seen if stuck else None


def _waits_so_far(thread: UserThread) -> list[int]:
    """The timeouts and the early ones, with those of the started threads; then its own early ones, and its sleeps."""
    own, threads = thread.record, [thread, *world.started]
    timeouts = sum(each.record.timeouts - each.loop_timeouts for each in threads)
    early = [each.record.early_timeouts - each.early_loop_timeouts for each in threads]
    return [timeouts, sum(early), early[0], own.held_sleeps, own.real_sleeps]


def _disturbance(request: Request, tried: attempts.Attempts, watch: Awaited, waits: Sequence[int]) -> Disturbance:
    timeouts, early, own_early, held_sleeps, real_sleeps = waits
    return Disturbance(
        failed=tuple(sorted(tried.failed.items())),
        was_made_to_fail=tried.to_fail.total() < sum(count for _, count in request.failing) or watch.was_interrupted,
        was_refused=tried.was_refused,
        is_own=tried.was_refused_itself or own_early + tried.early_loop_timeouts > 0 or watch.was_interrupted,
        timeouts=timeouts + tried.loop_timeouts,
        timed_out_early=early + tried.early_loop_timeouts > 0,
        has_other_timeout=early > tried.early_timeouts,
        held_sleeps=held_sleeps,
        real_sleeps=real_sleeps,
        interruption=watch.interruption if watch.was_interrupted else None,
    )
