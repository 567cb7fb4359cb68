"""The user's code in one trial: what is called at its start, for each `call` step, and at its end."""

import dataclasses
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

from ortstress.model.code import CodeRecord
from ortstress.model.history import Call, History
from ortstress.model.sites import STEP_ENTRY
from ortstress.model.steps import Idle
from ortstress.model.trial import Interruption, Trial
from ortstress.scheduler.control import Control
from ortstress.scheduler.scheduler import Scheduler
from ortstress.targets.accesses.contested import contested_in
from ortstress.targets.accesses.log import AccessLog
from ortstress.targets.awaiting import Awaited
from ortstress.targets.fixture import Fixture
from ortstress.targets.idling import Jumps
from ortstress.targets.judging.observations import AFTERWARDS, Conditions, Request, Seen, ThreadError
from ortstress.targets.judging.raising import result_of_raised
from ortstress.targets.judging.repeating import Expectations
from ortstress.targets.judging.wording import check_failure, thread_failure
from ortstress.targets.loading.loader import Loader
from ortstress.targets.points.recorder import Recorder
from ortstress.targets.points.sharing import Survey
from ortstress.targets.points.tracing import Tracer
from ortstress.targets.state import State

# For an app, and after a call was preempted or disturbed, so many of the trial's requests are made once more.
_CALLS_AFTERWARDS = 6


def _requests_of(trial: Trial) -> list[dict[int, Request]]:
    seed = trial.schedule.seed if trial.schedule else 0
    return [
        {
            number: Request.of(index, number, step, seed)
            for number, step in enumerate(each.steps)
            if step.action.calls_code
        }
        for index, each in enumerate(trial.threads)
    ]


@dataclass
class ScheduledCode:
    """In a process that ends with the trial. Its results are judged in the parent."""

    loader: Loader
    trial: Trial
    conditions: Conditions
    # Ends the process, in a deadlock.
    conclude: Callable[[Callable[[], Seen | None], Callable[[], History]], None]

    def set_up(self, control: Control, history_so_far: Callable[[], History]) -> None:
        assert isinstance(control, Scheduler)
        trial = self.trial
        self._requests = _requests_of(trial)
        self._survey = Survey(trial.survey) if trial.schedule and (trial.survey or trial.lines_only) else None
        self._jumps = Jumps(control)
        recorder = Recorder(control, len(trial.threads)) if trial.records_moves else None
        tracer = Tracer(self.loader.label_of, trial.schedule, self._survey, recorder)
        self._log = tracer.access_log = AccessLog() if trial.logs_accesses else None
        names = [each.name for each in trial.threads]
        fixture = self._fixture = Fixture(self.loader, control, tracer, names, self.conditions)
        control.on_deadlock = lambda: self.conclude(self._seen_in_deadlock, history_so_far)
        fixture.set_up()

    def idle(self, action: Idle, call: Call) -> None:
        # A free thread might begin a call meanwhile, which would then seem to take hours.
        if self.trial.schedule is not None:
            call.begin = self._jumps.idle(action, call.input)

    def perform(self, call: Call) -> None:
        requests, thread = self._requests[call.thread], self._fixture.callers[call.thread]
        if self._survey is not None:
            self._survey.walk_of(thread).step = call.step
        with self._jumps.during_call():
            made = self._fixture.call(thread, requests[call.step], call.step, self._interruption_of(call))
        call.begin, call.end, thread.is_done = made.begin, made.end, call.step == max(requests)

    def _interruption_of(self, call: Call) -> Interruption | None:
        planned = self.trial.schedule.interruptions if self.trial.schedule else ()
        return next((each for each in planned if (each.thread, each.step) == (call.thread, call.step)), None)

    def end(self, history: History) -> None:
        if self.trial.schedule is not None and self.trial.schedule.shuts_down_early:
            self._fixture.end_early()
        elif self.trial.audit is None:
            self._fixture.end(self._calls_afterwards())

    def _calls_afterwards(self) -> list[Request]:
        """They show what a race, or a call that gave up, has left behind. Those of other requests go first."""
        calls = self._fixture.calls
        disturbed = {str(call.request) for call in calls if call.result and call.result.may_have_given_up}
        requests = sorted({str(call.request): call.request for call in calls}.items(), key=lambda each: each[0])
        requests.sort(key=lambda each: each[0] in disturbed)
        has_raced = (
            self.loader.plan.calls_can_repeat
            and self.trial.schedule is not None
            and any(each.at.site != STEP_ENTRY for each in self.trial.schedule.preemptions)
        )
        chosen = requests[:_CALLS_AFTERWARDS] if has_raced or disturbed or self.loader.plan.app else []
        return [dataclasses.replace(request, thread=AFTERWARDS) for _, request in chosen]

    def seen(self) -> Seen:
        return self._completed(self._fixture.seen())

    def _seen_in_deadlock(self) -> Seen | None:
        seen = self._fixture.seen_in_deadlock()
        return seen and self._completed(seen)

    def _completed(self, seen: Seen) -> Seen:
        seen.calls = [*self._jumps.as_observed(), *seen.calls]
        seen.seconds -= sum(jump.seconds for _, jump in self._jumps.made)
        seen.has_jumps, seen.had_timers = bool(self._jumps.made), self._jumps.had_timers
        if self._log is not None and (contested := contested_in(self._log, self.loader.label_of)):
            seen.shared, marks = contested
            seen.contested_lines = [seen.trail[mark] if mark >= 0 else 0 for mark in marks]
        if self._survey is not None and self.trial.schedule is not None:
            seen.stops, seen.detours = self._survey.stops(), self._survey.detours(self.trial.schedule)
        return seen


class RepeatedCode:
    """In a load, or a look at memory: the calls go on and on, on one state, and all waits and clocks are real."""

    def __init__(self, loader: Loader, trial: Trial, expectations: Expectations) -> None:
        self._check = loader.plan.check
        self._state = State(loader)
        self._requests = _requests_of(trial)
        self._expectations = expectations
        self._errors: list[ThreadError] = []

    def set_up(self, control: Control, history_so_far: Callable[[], History]) -> None:
        threading.excepthook = self._note_error
        self._state.set_up()

    def _note_error(self, raised: Any) -> None:
        if not isinstance(raised.exc_value, SystemExit):
            self._errors.append(ThreadError(raised.thread.name, None, result_of_raised(raised.exc_value)))

    def idle(self, action: Idle, call: Call) -> None:
        pass

    def perform(self, call: Call) -> None:
        request = self._requests[call.thread][call.step]
        call.begin = monotonic_ns()
        result = self._state.call(request, Awaited(), lambda function: None, lambda returned: None)
        call.end = monotonic_ns()
        self._expectations.judge(call, request, result)

    def end(self, history: History) -> None:
        record = history.code = CodeRecord(gaps=self._expectations.gaps)
        if self._expectations.can_check and (failed := self._state.check()) is not None:
            record.failures.append(check_failure(self._check, failed))
            record.tracebacks = failed.traceback
        if (failed := self._state.shut_down()) is not None:
            self._errors.append(ThreadError("", None, failed, "shutdown"))
        record.failures += map(thread_failure, self._errors)
