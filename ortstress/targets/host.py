"""What a worker keeps of one plan's code. It never runs that code itself: each trial and serial run is a fork.

So the code's globals, native state, threads and first runs all start afresh, and nothing has to be cleaned up.
"""

import contextlib
import dataclasses
import functools
import gc
import hashlib
import marshal
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ortstress.adapters.python import adapt_python
from ortstress.adapters.world import world
from ortstress.errors import BadInput, OrtStressError
from ortstress.model.code import CodePlan, CodeRecord, FoundPackages, Inventory
from ortstress.model.history import History
from ortstress.model.journal import CLOSING, UNFORKABLE_STATUS, Journal
from ortstress.model.trial import Mode, Thread, Trial
from ortstress.scheduler.binding import CoreUnavailable, open_core
from ortstress.scheduler.libraries import attach_library, attached, control_when_loaded, follow_loads
from ortstress.scheduler.python_sites import sites_of
from ortstress.targets.accesses.packages import PackageTracer
from ortstress.targets.interface import RunningCode
from ortstress.targets.inventory import OTHERWISE, describe_uses, every_request, take_inventory
from ortstress.targets.judging import wording
from ortstress.targets.judging.judge import Circumstances, Judge
from ortstress.targets.judging.observations import Conditions, Request, Seen
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.repeating import Expectations
from ortstress.targets.judging.values import Comparer
from ortstress.targets.loading.known_runs import KnownRuns, answer_known_runs, is_about_python, note_runs
from ortstress.targets.loading.loader import Loader
from ortstress.targets.loading.prebuilt import Wanted, hand_over_prebuilt, is_large, noting_recipes, prebuild
from ortstress.targets.loading.preloading import Imports, noting_imports, preload, return_lent_packages, succeeded
from ortstress.targets.loading.temporary import noting_temporary_paths, remove_temporary
from ortstress.targets.loading.uses import noting_uses
from ortstress.targets.points.touches import paths_by_line
from ortstress.targets.points.tracing import newly_met
from ortstress.targets.points.trail import shown_trail
from ortstress.targets.running import RepeatedCode, ScheduledCode
from ortstress.targets.serial import run_serially
from ortstress.workers.context import PlanContext
from ortstress.workers.forks import Answer, ForkDied, Forks, threads_and_files


@dataclass
class Report:
    """A fork's answer."""

    seen: Seen
    history: History = field(default_factory=History)
    # What the next fork need not work out again: functions with their labels, and the files that were looked at.
    functions: list[tuple[str, bytes]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    temporary_paths: list[str] = field(default_factory=list)
    # Only from a dry run.
    uses: Inventory = field(default_factory=Inventory)
    imports: Imports = field(default_factory=Imports)
    sessions: Wanted = field(default_factory=Wanted)
    runs: KnownRuns = field(default_factory=KnownRuns)


class CodeHost:
    def __init__(self, plan: CodePlan, context: PlanContext, forks: Forks, can_prebuild: bool) -> None:
        self.plan = plan
        self.loader = Loader(plan)
        self._oracle = self._new_oracle()
        self._context = context
        self._journal: Journal = context.journal
        self._forks = forks
        self._can_prebuild = can_prebuild
        self._dry_runs: list[Report] = []
        self._is_known_to_repeat = False
        self._found_packages = FoundPackages()
        self._known_runs = KnownRuns()
        # What has failed with real Runs too.
        self._confirmed: set[str] = set()

    def use(self, plan: CodePlan) -> None:
        """The inventory's plan gives way to the one that it has filled in."""
        if plan.checks_before_sleeps != self.plan.checks_before_sleeps:
            self._oracle = self._new_oracle()
        self.plan = self.loader.plan = plan

    def run(self, trial: Trial, run_trial: Callable[[RunningCode], History]) -> History:
        """`run_trial` is called in the fork."""
        if not trial.steps:
            self._journal.enter(CLOSING)  # the watchdog has less patience with a call than with a set-up
        self._prepare()
        if not trial.steps:
            return History(code=CodeRecord(inventory=self._take_inventory()))
        if trial.mode is Mode.LEAK:
            code = self.repeated(trial)
            return self._fork(lambda answer: answer(Report(Seen(), self._free_run(run_trial, code)))).history
        is_quick = is_about_python(trial) and self._can_save_work
        history = self._run_and_judge(trial, run_trial, is_quick)
        if is_quick and not _failures_in(history) <= self._confirmed:
            history = self._run_and_judge(trial, run_trial, is_quick=False)
            self._confirmed |= _failures_in(history)
        return history

    @functools.cached_property
    def _can_save_work(self) -> bool:
        wanted = self._dry_runs[0].sessions.by_calls if self._dry_runs else []
        return bool(self._known_runs.answers) or any(map(is_large, wanted))

    def _run_and_judge(self, trial: Trial, run_trial: Callable[[RunningCode], History], is_quick: bool) -> History:
        """`is_quick`: known Runs are not computed, and the calls are handed the sessions that they create."""
        run = functools.partial(self._run_trial, trial, run_trial, is_quick)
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
            dry_runs.append(self._run_serially(complete, OTHERWISE, is_dry_run=True))
            self._oracle.add(complete, dry_runs[-1].seen)
        last = dry_runs[-1].seen
        inventory = take_inventory(self.loader, self._oracle, [report.uses for report in dry_runs], last)
        inventory.calls_can_repeat = last.ending is not None and self._can_repeat()
        inventory.found_packages = self._found_packages
        if last.ending and last.ending.failed_check and last.has_started_threads:
            self.loader.plan = dataclasses.replace(self.plan, checks_before_sleeps=True)
            early = self._run_serially(complete, Conditions()).seen.ending
            inventory.checks_before_sleeps, self.loader.plan = bool(early and not early.failed_check), self.plan
        return inventory

    def _can_repeat(self) -> bool:
        """A call may be meant to be made only once, as one that frees a native handle is."""
        order = every_request(self.plan, times=2)
        try:
            return self._oracle.run(order, Conditions()).ending is not None
        except (BadInput, ForkDied):
            return False

    def repeated(self, trial: Trial) -> RepeatedCode:
        self._prepare()
        code = RepeatedCode(self.loader, trial, self._expectations)
        self._forks.tidy_up()
        return code

    def _free_run(self, run_trial: Callable[[RunningCode], History], code: RunningCode) -> History:
        open_core().sched_release_threads(False)
        return run_trial(code)

    @functools.cached_property
    def _expectations(self) -> Expectations:
        return Expectations(self.plan, self._new_oracle())

    def _new_oracle(self) -> Oracle:
        return Oracle(
            lambda *run: self._run_serially(*run).seen, Comparer(self.plan.rtol, self.plan.atol, self.plan.ignore)
        )

    def _show_life(self) -> None:
        self._journal.enter(self._journal.phase)

    def _prepare(self) -> None:
        """A first dry run shows what the code loads, and a second that it does the same once that is loaded here."""
        self.loader.activate()
        world.label_of = self.loader.label_of
        if self._dry_runs or not self.plan.has_dry_runs:
            return
        self.loader.control_too(self.plan.found_packages or FoundPackages())
        self._do_here("libraries", self._attach_libraries, lambda: threads_and_files()[0])
        order = every_request(self.plan)
        first = self._run_serially(order, Conditions(), is_dry_run=True)
        has_loaded = self._do_here("imports", lambda: preload(self.loader, first.imports, self._show_life))
        if has_loaded and self._can_prebuild and {*self.plan.libraries} <= {*attached}:
            self._do_here("sessions", lambda: prebuild(first.sessions, self._show_life), threads_and_files)
        self.loader.prepare_to_import(first.uses.sources)
        self._known_runs = first.runs
        if self.plan.found_packages is None:
            self._find_packages(order, first.uses.found_packages)
        # Or else every collection in a fork would walk all that was imported.
        gc.collect()
        gc.freeze()
        self._dry_runs = [first, self._run_again(order, first.seen, has_loaded)]
        self._known_runs = first.runs.agreeing_with(self._dry_runs[1].runs)

    def _find_packages(self, order: Sequence[Request], holders: FoundPackages) -> None:
        """The holders of sessions are known. A traced run shows who else has state that the calls share."""
        self.loader.control_too(holders)

        def work(answer: Answer[Report]) -> None:
            def conclude(look: Callable[[], Seen | None]) -> None:
                answer(Report(Seen(), uses=Inventory(found_packages=tracer.packages())))

            self._take_short_cuts()
            tracer = PackageTracer(self.loader)
            run_serially(self.loader, order, Conditions(), self._journal, conclude, tracer)

        try:
            found = self._fork(work).uses.found_packages
        except (BadInput, ForkDied):
            found = FoundPackages()  # the next dry run fails in the same way, and deals with that
        self._found_packages = FoundPackages(found.lines, (*holders.whole, *found.whole))
        self.loader.control_too(self._found_packages)

    def _take_short_cuts(self) -> None:
        hand_over_prebuilt(to_calls_too=True)
        answer_known_runs(self._known_runs)

    def _run_again(self, order: Sequence[Request], first: Seen, has_loaded: bool) -> Report:
        try:
            second = self._run_serially(order, OTHERWISE, is_dry_run=True)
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

    def _attach_libraries(self) -> None:
        for library in self.plan.libraries:
            with contextlib.suppress(CoreUnavailable):
                if library not in attached:
                    attach_library(library)
        follow_loads()
        control_when_loaded(self.plan.ort_users)

    def _fork(self, work: Callable[[Answer[Report]], None], again: Callable[[], None] | None = None) -> Report:
        def in_fork(answer: Answer[Report]) -> None:
            self._attach_libraries()
            temporary_paths, known_files = noting_temporary_paths(), len(self.loader.labels)

            def answer_with_lessons(report: Report) -> NoReturn:
                report.functions = [(label, marshal.dumps(code)) for label, code in newly_met]
                report.files, report.temporary_paths = list(self.loader.labels)[known_files:], temporary_paths
                answer(report)

            work(answer_with_lessons)

        self._show_life()
        report = self._forks.run(in_fork, is_alone=True, again=again)
        remove_temporary(report.temporary_paths)
        for label, code in ((label, marshal.loads(body)) for label, body in report.functions):
            sites_of(code, label)
            paths_by_line(code.co_filename, code)
        for file in report.files:
            self.loader.label_of(file)
        return report

    def _run_serially(self, order: Sequence[Request], conditions: Conditions, is_dry_run: bool = False) -> Report:
        def work(answer: Answer[Report]) -> None:
            notes = contextlib.ExitStack()
            if not is_dry_run:
                self._take_short_cuts()
            else:
                hand_over_prebuilt()
                runs = note_runs(self._known_runs)
                imports, sessions = (
                    notes.enter_context(noting_imports(self.loader)),
                    notes.enter_context(noting_recipes()),
                )
                uses = notes.enter_context(noting_uses(self.loader))

            def conclude(look: Callable[[], Seen | None]) -> None:
                if (seen := _unless_refused(look, self._forks)) is None:
                    return
                report = Report(seen)
                if is_dry_run:
                    notes.close()
                    report.imports, report.sessions, report.runs = succeeded(imports), sessions, runs
                    report.uses = describe_uses(self.loader, uses)
                answer(report)

            run_serially(self.loader, order, conditions, self._journal, conclude)

        return self._fork(work)

    def _run_trial(
        self, trial: Trial, run_trial: Callable[[RunningCode], History], is_quick: bool, conditions: Conditions
    ) -> Report:
        def work(answer: Answer[Report]) -> None:
            def conclude(look: Callable[[], Seen | None], history: Callable[[], History]) -> None:
                if (seen := _unless_refused(look, self._forks)) is not None:
                    answer(Report(seen, history()))

            if is_quick:
                self._take_short_cuts()
            elif trial.audit is None:  # an audit needs the sessions on its own heap
                hand_over_prebuilt()
            code = ScheduledCode(self.loader, trial, conditions, conclude)
            history = run_trial(code)
            answer(Report(Seen() if trial.audit else code.seen(), history))

        reset = functools.partial(self._journal.reset, len(trial.threads))
        reset()
        report = self._fork(work, None if trial.audit else reset)
        self._journal.enter(CLOSING)
        return report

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
        if history.switches and not self._is_known_to_repeat:
            self._is_known_to_repeat = True
            record.gaps += [wording.NOT_REPEATABLE] * _differ(report, run_again(Conditions()))
        if record.failures or any(call.mismatch for call in history.calls):
            record.shared = seen.shared
            record.trail = shown_trail(seen, with_afterwards=any(each.thread is None for each in record.failures))
        return record


def _unless_refused(look: Callable[[], Seen | None], forks: Forks) -> Seen | None:
    """In a deadlock, this runs on a thread of the core's, from which no exception gets out."""
    try:
        return look()
    except OrtStressError as error:
        forks.refuse(error)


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
    if (key := key_of(plan)) not in _hosts:
        _hosts[key] = CodeHost(plan, context, forks, can_prebuild)
    _hosts[key].use(plan)
    return _hosts[key]
