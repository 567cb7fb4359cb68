"""The kinds of work that a fork does with the user's code, and what it reports back."""

import contextlib
import functools
import marshal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ortstress.adapters.world import world
from ortstress.errors import OrtStressError
from ortstress.model.code import FoundPackages, Inventory
from ortstress.model.history import History
from ortstress.model.journal import CLOSING, Journal
from ortstress.model.trial import Trial
from ortstress.scheduler.binding import CoreUnavailable, open_core
from ortstress.scheduler.libraries import (
    attach_library,
    attached,
    control_when_loaded,
    follow_loads,
    libraries_at_start,
    mapped_libraries,
)
from ortstress.scheduler.python_sites import sites_of
from ortstress.targets.accesses.packages import EntryTracer, PackageTracer
from ortstress.targets.interface import RunningCode
from ortstress.targets.inventory import describe_uses
from ortstress.targets.judging.observations import Conditions, Request, Seen
from ortstress.targets.loading.known_runs import KnownRuns, answer_known_runs, note_runs
from ortstress.targets.loading.loader import Loader
from ortstress.targets.loading.prebuilt import Wanted, hand_over_prebuilt, noting_recipes
from ortstress.targets.loading.preloading import Imports, noting_imports, succeeded
from ortstress.targets.loading.temporary import noting_temporary_paths, remove_temporary
from ortstress.targets.loading.uses import noting_uses
from ortstress.targets.points.operands import instructions_of
from ortstress.targets.points.touches import paths_by_line
from ortstress.targets.points.tracing import Tracer, newly_met
from ortstress.targets.running import ScheduledCode
from ortstress.targets.serial import run_serially
from ortstress.workers.forks import Answer, Forks

RunTrial = Callable[[RunningCode], History]
Look = Callable[[], Seen | None]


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
    may_use_packages: bool = False


class ForkWork:
    """It is sent along with each piece of work, so it holds little that a keeper has not been handed down."""

    def __init__(self, loader: Loader, journal: Journal, forks: Forks) -> None:
        self.known_runs = KnownRuns()
        self._loader = loader
        self._journal = journal
        self._forks = forks
        forks.hand_down(journal)

    def know(self, runs: KnownRuns) -> None:
        self.known_runs = runs
        if runs.answers:
            self._forks.hand_down(runs)

    def show_life(self) -> None:
        self._journal.enter(self._journal.phase)

    def activate(self) -> None:
        self._loader.activate()
        world.label_of = self._loader.label_of

    def attach_libraries(self) -> None:
        for library in self._loader.plan.libraries:
            with contextlib.suppress(CoreUnavailable):
                if library not in attached:
                    attach_library(library)
        follow_loads()
        control_when_loaded(self._loader.plan.ort_users)

    def dry_run(self, order: Sequence[Request], conditions: Conditions) -> Report:
        """A serial run that notes what the code imports, opens, creates and runs."""
        # What it shows usually outdates a keeper, so none is made for it.
        return self._fork(functools.partial(self._dry_run, order, conditions), is_kept=self._forks.has_keeper)

    def _dry_run(self, order: Sequence[Request], conditions: Conditions, answer: Answer[Report]) -> None:
        hand_over_prebuilt()
        loader, notes = self._loader, contextlib.ExitStack()
        runs, tracer = note_runs(self.known_runs), EntryTracer(loader)
        imports, sessions = notes.enter_context(noting_imports(loader)), notes.enter_context(noting_recipes())
        uses = notes.enter_context(noting_uses(loader))

        def conclude(seen: Seen) -> None:
            notes.close()
            mapped = mapped_libraries()
            report = Report(seen, imports=succeeded(imports), sessions=sessions, runs=runs)
            report.uses = describe_uses(loader, uses, mapped)
            has_libraries = not libraries_at_start().issuperset(mapped)
            report.may_use_packages = tracer.has_entered_a_package or has_libraries or bool(uses.session_holders)
            answer(report)

        self._run_in_order(order, conditions, conclude, tracer)

    def find_packages(self, order: Sequence[Request]) -> FoundPackages:
        def work(answer: Answer[Report]) -> None:
            def conclude(seen: Seen) -> None:
                answer(Report(Seen(), uses=Inventory(found_packages=tracer.packages())))

            self._take_short_cuts()
            tracer = PackageTracer(self._loader)
            self._run_in_order(order, Conditions(), conclude, tracer)

        return self._fork(work).uses.found_packages

    def run_serially(self, order: Sequence[Request], conditions: Conditions) -> Seen:
        return self._fork(functools.partial(self._serial_run, order, conditions), is_kept=True).seen

    def _serial_run(self, order: Sequence[Request], conditions: Conditions, answer: Answer[Report]) -> None:
        self._take_short_cuts()
        self._run_in_order(order, conditions, lambda seen: answer(Report(seen)))

    def run_trial(self, trial: Trial, run_trial: RunTrial, takes_short_cuts: bool, conditions: Conditions) -> Report:
        work = functools.partial(self._trial, trial, run_trial, takes_short_cuts, conditions)
        reset = functools.partial(self._journal.reset, len(trial.threads))
        reset()
        report = self._fork(work, None if trial.audit else reset, is_kept=not _changes_native_code(trial))
        self._journal.enter(CLOSING)
        return report

    def _trial(
        self, trial: Trial, run_trial: RunTrial, takes_short_cuts: bool, conditions: Conditions, answer: Answer[Report]
    ) -> None:
        def conclude(look: Look, history: Callable[[], History]) -> None:
            self._when_seen(look, lambda seen: answer(Report(seen, history())))

        if takes_short_cuts:
            self._take_short_cuts()
        elif trial.audit is None:  # an audit needs the sessions on its own heap
            hand_over_prebuilt()
        code = ScheduledCode(self._loader, trial, conditions, conclude)
        history = run_trial(code)
        answer(Report(Seen() if trial.audit else code.seen(), history))

    def run_free(self, run_trial: RunTrial, code: RunningCode) -> Report:
        def work(answer: Answer[Report]) -> None:
            open_core().sched_release_threads(False)
            answer(Report(Seen(), run_trial(code)))

        return self._fork(work)

    def _take_short_cuts(self) -> None:
        """Known Runs are not computed, and the calls are handed the sessions that they create."""
        hand_over_prebuilt(to_calls_too=True)
        answer_known_runs(self.known_runs)

    def _run_in_order(
        self,
        order: Sequence[Request],
        conditions: Conditions,
        conclude: Callable[[Seen], None],
        tracer: Tracer | None = None,
    ) -> None:
        run_serially(
            self._loader, order, conditions, self._journal, lambda look: self._when_seen(look, conclude), tracer
        )

    def _when_seen(self, look: Look, conclude: Callable[[Seen], None]) -> None:
        """In a deadlock, this runs on a thread of the core's, from which no exception gets out."""
        try:
            seen = look()
        except OrtStressError as error:
            self._forks.refuse(error)
        if seen is not None:
            conclude(seen)

    def _in_fork(self, work: Callable[[Answer[Report]], None], answer: Answer[Report]) -> None:
        self.activate()
        self.attach_libraries()
        temporary_paths, known_files = noting_temporary_paths(), len(self._loader.labels)

        def answer_with_lessons(report: Report) -> NoReturn:
            report.functions = [(label, marshal.dumps(code)) for label, code in newly_met]
            report.files, report.temporary_paths = list(self._loader.labels)[known_files:], temporary_paths
            answer(report)

        work(answer_with_lessons)

    def _fork(
        self, work: Callable[[Answer[Report]], None], again: Callable[[], None] | None = None, is_kept: bool = False
    ) -> Report:
        self.show_life()
        whole = functools.partial(self._in_fork, work)
        report: Report = self._forks.run_kept(whole, again) if is_kept else self._forks.run(whole, True, again)
        if report.functions:
            self._forks.forget_keeper()  # or else each of its processes would work these out again
        remove_temporary(report.temporary_paths)
        for label, code in ((label, marshal.loads(body)) for label, body in report.functions):
            sites_of(code, label)
            paths_by_line(code.co_filename, code)
            instructions_of(code)
        for file in report.files:
            self._loader.label_of(file)
        return report


def _changes_native_code(trial: Trial) -> bool:
    """With breakpoints, or by protecting pages. No keeper undoes that."""
    stops = [preemption.at for preemption in trial.schedule.preemptions] if trial.schedule else []
    return trial.audit is not None or any(at.instructions or at.address for at in stops)
