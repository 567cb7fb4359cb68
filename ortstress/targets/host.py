"""What a worker keeps of one plan's code. It never runs that code itself: each trial and serial run is a fork.

So the code's globals, native state, threads and first runs all start afresh, and nothing has to be cleaned up.
"""

import dataclasses
import functools
import gc
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from ortstress.adapters.python import adapt_python
from ortstress.errors import BadInput
from ortstress.model.code import CodePlan, CodeRecord, FoundPackages, Inventory
from ortstress.model.history import History
from ortstress.model.journal import CLOSING, UNFORKABLE_STATUS, Journal
from ortstress.model.trial import Mode, Thread, Trial
from ortstress.scheduler.libraries import attached, libraries_at_start
from ortstress.targets.fork_work import ForkWork, Report, RunTrial
from ortstress.targets.inventory import OTHERWISE, every_request, take_inventory
from ortstress.targets.judging import wording
from ortstress.targets.judging.judge import Circumstances, Judge
from ortstress.targets.judging.observations import Conditions, Request, Seen
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.repeating import Expectations
from ortstress.targets.judging.values import Comparer
from ortstress.targets.loading.known_runs import is_about_python
from ortstress.targets.loading.loader import Loader
from ortstress.targets.loading.prebuilt import is_large, prebuild
from ortstress.targets.loading.preloading import preload, return_lent_packages
from ortstress.targets.points.trail import shown_trail
from ortstress.targets.running import RepeatedCode
from ortstress.workers.context import PlanContext
from ortstress.workers.forks import ForkDied, Forks, threads_and_files


class CodeHost:
    def __init__(self, plan: CodePlan, context: PlanContext, forks: Forks, can_prebuild: bool) -> None:
        self.plan = plan
        self.loader = Loader(plan)
        self._work = ForkWork(self.loader, context.journal, forks)
        self._oracle = self._new_oracle()
        self._context = context
        self._journal: Journal = context.journal
        self._forks = forks
        self._can_prebuild = can_prebuild
        self._dry_runs: list[Report] = []
        self._is_known_to_repeat = False
        self._found_packages = FoundPackages()
        # What has failed with real Runs too.
        self._confirmed: set[str] = set()

    def use(self, plan: CodePlan) -> None:
        """The inventory's plan gives way to the one that it has filled in."""
        if plan.checks_before_sleeps != self.plan.checks_before_sleeps:
            self._oracle = self._new_oracle()
        self.plan = self.loader.plan = plan

    def run(self, trial: Trial, run_trial: RunTrial) -> History:
        """`run_trial` is called in the fork."""
        if not trial.steps:
            self._journal.enter(CLOSING)  # the watchdog has less patience with a call than with a set-up
        self._prepare()
        if not trial.steps:
            return History(code=CodeRecord(inventory=self._take_inventory()))
        if trial.mode is Mode.LEAK:
            return self._work.run_free(run_trial, self.repeated(trial)).history
        is_quick = is_about_python(trial) and self._can_save_work
        history = self._run_and_judge(trial, run_trial, is_quick)
        if is_quick and not _failures_in(history) <= self._confirmed:
            history = self._run_and_judge(trial, run_trial, is_quick=False)
            self._confirmed |= _failures_in(history)
        return history

    @functools.cached_property
    def _can_save_work(self) -> bool:
        wanted = self._dry_runs[0].sessions.by_calls if self._dry_runs else []
        return bool(self._work.known_runs.answers) or any(map(is_large, wanted))

    def _run_and_judge(self, trial: Trial, run_trial: RunTrial, is_quick: bool) -> History:
        run = functools.partial(self._work.run_trial, trial, run_trial, is_quick)
        report = run(Conditions())
        if trial.audit is None:
            report.history.code = self._judge(trial, report, run)
        return report.history

    def _take_inventory(self) -> Inventory:
        order, dry_runs = every_request(self.plan), list(self._dry_runs)
        for report in dry_runs:
            self._oracle.add(order, report.seen)
        complete = self._oracle.complete_order(order).order or order
        if complete != order:
            dry_runs.append(self._work.dry_run(complete, OTHERWISE))
            self._oracle.add(complete, dry_runs[-1].seen)
        last = dry_runs[-1].seen
        can_repeat = last.ending is not None and self._can_repeat()
        inventory = take_inventory(self.loader, self._oracle, [report.uses for report in dry_runs], last)
        inventory.calls_can_repeat, inventory.found_packages = can_repeat, self._found_packages
        if last.ending and last.ending.failed_check and last.has_started_threads:
            self.loader.plan = dataclasses.replace(self.plan, checks_before_sleeps=True)
            early = self._work.run_serially(complete, Conditions()).ending
            inventory.checks_before_sleeps, self.loader.plan = bool(early and not early.failed_check), self.plan
        return inventory

    def _can_repeat(self) -> bool:
        """A call may be meant to be made only once, as one that frees a native handle is."""
        order = every_request(self.plan, times=2)
        try:
            # With other thread ids, so that a result that holds one shows as a gap at once.
            return self._oracle.run(order, Conditions(spare_blocks=1)).ending is not None
        except (BadInput, ForkDied):
            return False

    def repeated(self, trial: Trial) -> RepeatedCode:
        self._prepare()
        code = RepeatedCode(self.loader, trial, self._expectations)
        self._forks.tidy_up()
        return code

    @functools.cached_property
    def _expectations(self) -> Expectations:
        return Expectations(self.plan, self._new_oracle())

    def _new_oracle(self) -> Oracle:
        return Oracle(self._work.run_serially, Comparer(self.plan.rtol, self.plan.atol, self.plan.ignore))

    def _prepare(self) -> None:
        """A first dry run shows what the code loads, and a second that it does the same once that is loaded here."""
        self._work.activate()
        if self._dry_runs or not self.plan.has_dry_runs:
            return
        self.loader.control_too(self.plan.found_packages or FoundPackages())
        self._do_here("libraries", self._work.attach_libraries, lambda: threads_and_files()[0])
        order = every_request(self.plan)
        first = self._work.dry_run(order, Conditions())
        has_loaded = self._do_here("imports", lambda: preload(self.loader, first.imports, self._work.show_life))
        if has_loaded and self._can_prebuild and {*self.plan.libraries} <= {*attached}:
            self._do_here("sessions", lambda: prebuild(first.sessions, self._work.show_life), threads_and_files)
        self.loader.prepare_to_import(first.uses.sources)
        if _has_loaded_anything(first):
            self._forks.forget_keeper()
        self._work.know(first.runs)
        if self.plan.found_packages is None and first.may_use_packages:
            self._find_packages(order, first.uses.found_packages)
        # Or else every collection in a fork would walk all that was imported.
        gc.collect()
        gc.freeze()
        self._dry_runs = [first, *([self._run_again(order, first.seen, has_loaded)] if _may_differ(first) else [])]
        self._work.know(first.runs.agreeing_with(self._dry_runs[-1].runs))

    def _find_packages(self, order: Sequence[Request], holders: FoundPackages) -> None:
        """The holders of sessions are known. A traced run shows who else has state that the calls share."""
        self.loader.control_too(holders)
        try:
            found = self._work.find_packages(order)
        except (BadInput, ForkDied):
            found = FoundPackages()  # the next dry run fails in the same way, and deals with that
        self._found_packages = FoundPackages(found.lines, (*holders.whole, *found.whole))
        self.loader.control_too(self._found_packages)

    def _run_again(self, order: Sequence[Request], first: Seen, has_loaded: bool) -> Report:
        try:
            second = self._work.dry_run(order, OTHERWISE)
        except (BadInput, ForkDied):
            if not has_loaded:
                raise
            self._leave_to_forks("imports")
        if has_loaded and not _troubles(second.seen) <= _troubles(first):
            self._leave_to_forks("imports")
        return second

    def _do_here(self, what: str, work: Callable[[], None], measure: Callable[[], object] = lambda: None) -> bool:
        """Returns whether it was done. If it changes `measure`, a new worker leaves it to each fork."""
        if os.path.exists(self._mark_of(what)):
            return False
        before = measure()
        work()
        if measure() != before:
            self._leave_to_forks(what)
        return True

    def _mark_of(self, what: str) -> str:
        return os.path.join(
            self._context.folder, f"unfit-{what}-{hashlib.sha256(key_of(self.plan).encode()).hexdigest()}"
        )

    def _leave_to_forks(self, what: str) -> NoReturn:
        os.close(os.open(self._mark_of(what), os.O_CREAT | os.O_WRONLY))
        os._exit(UNFORKABLE_STATUS)

    def _judge(self, trial: Trial, report: Report, run_again: Callable[[Conditions], Report]) -> CodeRecord:
        seen, history = report.seen, report.history
        circumstances = Circumstances(
            self.plan.check,
            _census(trial.threads) == _census(self.plan.program),
            trial.serial,
            None if trial.schedule is None else lambda: run_again(Conditions(seed=1)).seen,
        )
        record = Judge(self._oracle, seen, history.calls, circumstances).judge()
        record.stops, record.detours, record.moves = seen.stops, seen.detours, seen.moves
        record.awaits = seen.awaits
        record.thread_names = dict.fromkeys(seen.loop_threads, "event loop") | {seen.director: "afterwards"}
        record.gaps += [wording.UNSCHEDULED_THREAD] * seen.has_unscheduled_thread
        record.gaps += [wording.OUTSIDE_CUT_SHORT] * bool(history.outside_cut_short and trial.schedule)
        if record.failures or any(call.mismatch for call in history.calls):
            record.shared = seen.shared
            # The check is made before the calls afterwards.
            came_later = [each.thread is None and each.cause != wording.CHECK_FAILS for each in record.failures]
            record.trail = shown_trail(seen, with_afterwards=any(came_later))
        # A failure is replayed anyway, and the search that records moves compares them with those that it expects.
        elif history.switches and not (self._is_known_to_repeat or trial.records_moves):
            self._is_known_to_repeat = True
            record.gaps += [wording.NOT_REPEATABLE] * _differ(report, run_again(Conditions()))
        return record


def _has_loaded_anything(dry_run: Report) -> bool:
    return bool(dry_run.imports.in_order or dry_run.sessions.by_set_up or dry_run.sessions.by_calls)


def _may_differ(first: Report) -> bool:
    """Whether a second dry run could show more: something was loaded for it, or it would get other times or numbers."""
    has_variables = first.seen.reads_clock or first.seen.draws_random or first.seen.draws_unrepeatably
    return _has_loaded_anything(first) or first.may_use_packages or has_variables


def _failures_in(history: History) -> set[str]:
    causes = {failure.cause for failure in history.code.failures} if history.code else set()
    return causes | {call.mismatch.partition(" differs from")[0] for call in history.calls if call.mismatch}


def _troubles(seen: Seen) -> set[str]:
    """Packages that do not bear a fork fail in a way of their own, or wait for a thread that they have lost."""
    return {"stuck" if result.is_stuck else result.raised for result in seen.results} - {""}


def _differ(first: Report, second: Report) -> bool:
    """Whether two runs of one schedule made different choices, for no reason that their records give."""
    has_reason = any(
        each.history.used_real_time or each.history.control_losses or each.seen.draws_unrepeatably
        for each in (first, second)
    )
    return first.history.digest != second.history.digest and not has_reason


def _census(threads: Sequence[Thread]) -> Counter[str]:
    return Counter(step.signature for thread in threads for step in thread.steps if step.action.calls_code)


def key_of(plan: CodePlan) -> str:
    """What an inventory has learnt serves the trials that follow it."""
    unlearnt = dataclasses.replace(plan, checks_before_sleeps=False, calls_can_repeat=False)
    return repr(dataclasses.replace(unlearnt, known_gaps=(), found_packages=None))


_hosts: dict[str, CodeHost] = {}


def host_for(context: PlanContext, forks: Forks, can_prebuild: bool) -> CodeHost:
    plan = context.plan.code
    assert plan is not None
    if can_prebuild:
        return_lent_packages()  # only a load goes on using them
    adapt_python()
    libraries_at_start()
    if (key := key_of(plan)) not in _hosts:
        _hosts[key] = CodeHost(plan, context, forks, can_prebuild)
    _hosts[key].use(plan)
    return _hosts[key]
