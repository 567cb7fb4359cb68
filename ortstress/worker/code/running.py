"""The user's code in one trial: what the worker calls at its start, for each `call` step, and at its end."""

import contextlib
import dataclasses
import functools
import gc
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from time import monotonic_ns

from ortstress.data.code import CodePlan, CodeRecord, Inventory
from ortstress.data.history import Call, History
from ortstress.data.steps import Idle
from ortstress.data.trial import Mode, Thread, Trial
from ortstress.scheduler.binding import CoreUnavailable
from ortstress.scheduler.control import Control
from ortstress.scheduler.libraries import attach_library, attached
from ortstress.worker.code.clock import Clock
from ortstress.worker.code.idling import Jump
from ortstress.worker.code.inventory import every_request, take_inventory
from ortstress.worker.code.judging import Judge, Seen, check_failure, thread_failure
from ortstress.worker.code.life import Ending, Life
from ortstress.worker.code.loader import Loader
from ortstress.worker.code.oracle import Observed, Oracle
from ortstress.worker.code.primitives import replace_primitives
from ortstress.worker.code.repeating import Expectations
from ortstress.worker.code.serial import Conditions, Request, SerialRun, run_serially
from ortstress.worker.code.sharing import Survey
from ortstress.worker.code.tracing import Tracer
from ortstress.worker.code.trail import shown_lines
from ortstress.worker.code.uncontrolled import uncontrolled
from ortstress.worker.code.values import Comparer
from ortstress.worker.code.world import World
from ortstress.worker.context import PlanContext


class LoadedCode:
    """What a worker keeps of one plan's code from trial to trial."""

    def __init__(self, context: PlanContext, plan: CodePlan) -> None:
        self.plan = plan
        self.loader = Loader(plan)
        self.oracle = self._new_oracle()
        self.is_warm = False
        self._journal = context.journal
        replace_primitives()
        for library in plan.libraries:
            with contextlib.suppress(CoreUnavailable):
                if library not in attached:
                    attach_library(library)

    def show_life(self) -> None:
        self._journal.enter(self._journal.phase)

    def warm_up(self) -> None:
        """Gets first imports and ORT's once-per-process work done, so that a position means the same in any worker."""
        size = sum(len(thread.steps) for thread in self.plan.program)
        self.oracle.run(every_request(self.plan)[:size], Conditions())
        self._keep_imports()

    def take_inventory(self) -> Inventory:
        inventory = take_inventory(self.loader, self.oracle)
        self._keep_imports()
        return inventory

    def _keep_imports(self) -> None:
        self.is_warm = True
        # Or else every later collection would walk all that was imported.
        gc.collect()
        gc.freeze()

    @functools.cached_property
    def expectations(self) -> Expectations:
        return Expectations(self.plan, self._new_oracle())

    def _new_oracle(self) -> Oracle:
        return Oracle(self._run_order, Comparer(self.plan.rtol, self.plan.atol))

    def _run_order(self, order: Sequence[Request], conditions: Conditions) -> SerialRun:
        self.show_life()
        return run_serially(self.loader, order, conditions, self.show_life)


# By plan. What an inventory has learnt serves the trials that follow it.
_loaded: dict[str, LoadedCode] = {}


def start_code(context: PlanContext, trial: Trial, control: Control) -> "RunningCode | None":
    """None if the trial makes no use of any code."""
    plan = context.plan.code
    if plan is None or (trial.steps and not any(step.action.calls_code for step in trial.steps)):
        return None
    code = _loaded.get(key := repr(dataclasses.replace(plan, known_gaps=())))
    if code is None:
        code = _loaded[key] = LoadedCode(context, plan)
    code.loader.activate()
    return RunningCode(code, trial, control)


class RunningCode:
    def __init__(self, code: LoadedCode, trial: Trial, control: Control) -> None:
        self._code = code
        self._trial = trial
        self._requests = [
            {number: Request.of(index, step) for number, step in enumerate(thread.steps) if step.action.calls_code}
            for index, thread in enumerate(trial.threads)
        ]
        self._observed: list[Observed] = []
        self._ending: Ending | None = None
        self._finished = itertools.count(1)
        self._survey = Survey(trial.survey) if trial.schedule and (trial.survey or trial.skims) else None
        self._tracer = Tracer(code.loader.label_of, trial.schedule, self._survey)
        # In these the calls go on and on, and time is real.
        self._expectations = code.expectations if trial.mode in (Mode.LOAD, Mode.LEAK) else None
        self._life = self._start_life(control) if trial.steps else None

    def _start_life(self, control: Control) -> Life:
        code, trial, is_endless = self._code, self._trial, self._expectations is not None
        if not (code.is_warm or trial.fresh_process or trial.is_forked):
            code.warm_up()
        world = World(code.loader.label_of, Clock(control.controlled), is_endless, control, code.show_life)
        life = Life(code.loader, world, None if is_endless else self._tracer, [each.name for each in trial.threads])
        # Then a caller that waits cannot count on those that have not begun.
        takes_turns = trial.serial or trial.audit is not None
        for index, guest in enumerate(life.callers):
            guest.index, guest.is_done = index, takes_turns or not self._requests[index]
        return life

    def begin(self, control: Control) -> None:
        if self._life is not None:
            self._life.begin(control)

    def idle(self, action: Idle, call: Call) -> None:
        assert self._life is not None
        call.begin = self._life.spells.idle(self._life.callers[call.thread], action, call.input)

    def perform(self, call: Call) -> None:
        assert self._life is not None
        with self._life.spells.during_call():
            self._perform(self._life, call)

    def _perform(self, life: Life, call: Call) -> None:
        requests = self._requests[call.thread]
        guest, request = life.callers[call.thread], requests[call.step]
        if life.world.blockages:
            guest.is_done = True
            return
        guest.is_done = False
        if self._survey is not None:
            self._survey.walk_of(guest).step = call.step
        call.begin = monotonic_ns()
        result = request.serve(life, guest)
        call.end = monotonic_ns()
        if self._expectations is not None:
            self._expectations.judge(call, request, result)
            return
        self._observed.append(Observed(request, result, call.step, call.begin, call.end))
        if call.step == max(requests):
            guest.is_done = True
            if next(self._finished) == sum(map(bool, self._requests)) and not life.world.blockages:
                self._ending = life.end(guest)

    def finish(self, history: History) -> None:
        life = self._life
        if life is None:
            history.code = CodeRecord(inventory=self._code.take_inventory())
        elif self._trial.audit is not None:
            return
        elif self._expectations is not None:
            history.code = self._finish_load(life, self._expectations)
        else:
            history.code = self._finish_trial(life, history)

    def _finish_load(self, life: Life, expectations: Expectations) -> CodeRecord:
        ending, record = life.end(checks=expectations.can_check), CodeRecord(gaps=expectations.gaps)
        life.close()
        if ending.failed_check is not None:
            record.failures.append(check_failure(self._code.plan.check, ending.failed_check))
            record.tracebacks = ending.failed_check.traceback
        record.failures += [thread_failure(None, result) for _, result in ending.thread_errors]
        return record

    def _finish_trial(self, life: Life, history: History) -> CodeRecord:
        trial, plan, world, survey = self._trial, self._code.plan, life.world, self._survey
        stops, detours = [], []
        if survey is not None and trial.schedule is not None:
            stops, detours = survey.stops(), survey.detours(trial.schedule)
            survey.onlooker.forget_objects()
        # Serial runs would number the started threads anew.
        indices = {guest: guest.index for guest in self._tracer.guests}
        has_every_call = _census(trial.threads) == _census(plan.program)
        is_whole = has_every_call and not life.spells.jumps
        seconds = world.clock.elapsed - sum(jump.seconds for _, jump in life.spells.jumps)
        observed = [*_as_observed(life.spells.jumps), *self._observed]
        seen = Seen(observed, self._ending, world.blockages, seconds, is_whole, trial.serial, life.spells.had_timers)
        seen.has_every_call = has_every_call
        life.close()
        record = Judge(self._code.oracle, seen, history.calls, plan.check).judge()
        record.stops, record.detours = stops, detours
        # For what the inventory's serial runs did not show.
        record.gaps += [gap for _, gap in uncontrolled(self._code.loader, world.has_unscheduled_threads)]
        if record.failures or any(call.mismatch for call in history.calls):
            trail = [(when, at, site) for when, guest, site in self._tracer.trail if (at := indices[guest]) is not None]
            titles = {str(call.request) for call in self._observed}
            record.trail = shown_lines(trail, titles) + _results_shown(self._observed)
        return record


def _as_observed(jumps: Sequence[tuple[int, Jump]]) -> Iterator[Observed]:
    """A timer may have done its work at any time up to the next jump."""
    ends = [*(when for when, _ in jumps[1:]), monotonic_ns()]
    for (when, jump), end in zip(jumps, ends, strict=False):
        passing, timer = Request.for_spell(jump)
        yield Observed(passing, None, begin=when, end=when)
        yield Observed(timer, None, begin=when, end=end)


def _census(threads: Sequence[Thread]) -> Counter[str]:
    return Counter(step.signature for thread in threads for step in thread.steps if step.action.calls_code)


def _results_shown(calls: Sequence[Observed]) -> list[tuple[int, int, str]]:
    return [(call.end, call.request.thread, str(call.result)[:100]) for call in calls]
