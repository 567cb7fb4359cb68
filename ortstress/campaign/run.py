"""`ortstress run`: set up, search or load, then explain what was found."""

import functools
import time
from collections.abc import Mapping, Sequence

from ortstress.campaign.events import FindingExplained, Finished, Progressed
from ortstress.campaign.load import run_load
from ortstress.campaign.search import Remote, Search
from ortstress.campaign.supervisor import on_threads
from ortstress.campaign.tally import Tally
from ortstress.engine.load.watcher import LoadWatcher
from ortstress.engine.outcome import Outcome
from ortstress.engine.prepare import Preparer, StoredInputs
from ortstress.engine.results import Finding, VariantResult
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.setup.faults import serial_outcomes
from ortstress.engine.subject import Subject
from ortstress.explain.findings import Entry
from ortstress.explain.places import place_of
from ortstress.explain.triage import Triage
from ortstress.model.sites import describe_site, is_native
from ortstress.profiling.statistics import Statistics
from ortstress.scenario.variant import Variant

# A set-up that has used up the budget still leaves the search this long.
_LEAST_SEARCH_SECONDS = 3.0
# Even with the budget spent, a finding gets the time for a replay and its controls.
_LEAST_TRIAGE_SECONDS = 1.5
# Shrinking has levelled off by then, and the user is waiting.
_MOST_TRIAGE_SECONDS = 12.0
# Of a finding's time. The rest goes to trying its repro.py.
_SHRINKING_SHARE = 0.7
_SETTING_UP = "setting up"


class Run:
    """A job for a supervisor.

    `watcher` hears of loads as they go. `remote` searches in place of the workers. `inputs`, by the
    variant's label, are used in place of those that set-up would make. `is_brief` is as for `Triage`.
    """

    def __init__(
        self,
        variants: Sequence[Variant],
        tally: Tally,
        workers: int = 1,
        watcher: LoadWatcher | None = None,
        remote: Remote | None = None,
        inputs: Mapping[str, StoredInputs] | None = None,
        is_brief: bool = False,
    ) -> None:
        self.tally = tally
        self.workers = workers
        self._variants = variants
        self._scenario = variants[0].scenario
        self._watcher = watcher or LoadWatcher()
        self._remote = remote
        self._is_brief = is_brief
        self._inputs = inputs or {}
        self._statistics = self._new_statistics(0)
        self._activity = _SETTING_UP
        # By the finding's id: the trial that it describes, once it has been explained.
        self._explained: dict[int, Outcome] = {}
        # By where an unlocked write is: the function that makes it.
        self._functions: dict[str, str] = {}

    @property
    def is_setting_up(self) -> bool:
        return self._activity == _SETTING_UP

    def progress(self) -> Progressed:
        return self.tally.progress(self._activity)

    def perform(self, runners: Sequence[Runner]) -> None:
        subjects = self._set_up(runners)
        observers = {runner: self._new_observers(number) for number, runner in enumerate(runners)}
        try:
            for subject in subjects:
                for outcome in serial_outcomes(runners[0], subject):
                    self.tally.count(outcome, "serial")
            testable = [subject for subject in subjects if not subject.dies_serially]
            self._search([subject for subject in testable if subject.variant.scenario.load is None], observers)
            for subject in testable:
                if subject.variant.scenario.load is not None:
                    self._activity = "under load"
                    self.tally.count(run_load(runners[0], subject, observers[runners[0]]), "load")
        finally:
            self.tally.end_search()
            for each in observers.values():
                if self._statistics is not None and each.statistics is not None:
                    self._statistics.merge(each.statistics.collected)
        for runner in runners[1:]:
            runner.close()
        for sentence in self.tally.unmatched_known():
            self.tally.note(sentence)
        self._explain_all(runners[0])
        self._name_leads(runners[0], subjects)

    def conclude(self, unfinished: str = "") -> Finished:
        report = self.tally.report(unfinished)
        report.name, report.seed = self._scenario.name, self._scenario.seed
        # A run that ended in set-up has no subjects.
        report.variants = report.variants or [VariantResult(variant.label) for variant in self._variants]
        for lead in report.leads:
            lead.function = self._functions.get(lead.where, "")
        if self._statistics is not None:
            report.statistics = self._statistics.summary()
        shown: list[tuple[Finding | None, Outcome]] = [
            (entry.finding, self._explained.get(id(entry.finding), entry.best)) for entry in self.tally.entries.values()
        ]
        if self.tally.busiest is not None:
            shown.append((None, self.tally.busiest))
        return Finished(report, shown)

    def _set_up(self, runners: Sequence[Runner]) -> list[Subject]:
        began = time.monotonic()
        is_audited = self._scenario.load is None and self._scenario.search.strategy != "stress"
        preparer = Preparer(runners[0], self.tally.note, starts_template=is_audited and self._remote is None)
        subjects = [preparer.prepare(variant, self._inputs.get(variant.label)) for variant in self._variants]
        loads = [load for variant in self._variants if (load := variant.scenario.load)]
        seconds: float = sum(load.duration for load in loads)
        if len(loads) < len(subjects):
            wanted = subjects[0].plan.process, self._scenario.has_only_code
            on_threads(runners[0].stop, [functools.partial(runner.build_of, *wanted) for runner in runners])
            seconds += self._allow_search(time.monotonic() - began)
        self.tally.begin(subjects, seconds)
        return subjects

    def _allow_search(self, set_up_seconds: float) -> float:
        """Gives the search what set-up has left of the budget."""
        budget = self._scenario.search.most_seconds
        self.tally.allowed_seconds = max(budget - set_up_seconds, min(budget, _LEAST_SEARCH_SECONDS))
        return self.tally.allowed_seconds

    def _new_statistics(self, number: int) -> Statistics | None:
        config = self._variants[0].profiling
        return Statistics(config, self._scenario.seed + number) if config.active else None

    def _new_observers(self, number: int) -> Observers:
        found = functools.partial(self.tally.sight, strategy="load")
        return Observers(self._new_statistics(number), self._watcher, found)

    def _search(self, subjects: Sequence[Subject], observers: dict[Runner, Observers]) -> None:
        if not subjects:
            return
        self._activity = "searching"
        search = Search(self.tally, self._scenario.search, next(iter(observers)).stop, self._statistics)
        if self._remote is None:
            search.locally(subjects, observers)
        else:
            self._remote.search(subjects, search)
        search.conclude()

    def _explain_all(self, runner: Runner) -> None:
        entries = sorted(self.tally.entries.values(), key=lambda entry: entry.finding.known)
        for done, entry in enumerate(entries):
            self._activity = f"shrinking {entry.finding.kind}"
            share = (self.tally.allowed_seconds - self.tally.seconds) / (len(entries) - done)
            self._explain(runner, entry, min(_MOST_TRIAGE_SECONDS, max(_LEAST_TRIAGE_SECONDS, share)))
            self.tally.bus.emit(FindingExplained(entry.finding))

    def _explain(self, runner: Runner, entry: Entry, seconds: float) -> None:
        finding, cases = entry.finding, self.tally.cases
        triage = Triage(runner, entry, seconds * _SHRINKING_SHARE, cases is not None and cases.private, self._is_brief)
        outcome = self._explained[id(finding)] = triage.explain()
        elsewhere = triage.elsewhere()
        if cases is not None:
            cases.rewrite(finding, triage.cause, outcome, triage.provenance, seconds * (1 - _SHRINKING_SHARE))
            cases.save_elsewhere(finding, entry.key[1], elsewhere)

    def _name_leads(self, runner: Runner, subjects: Sequence[Subject]) -> None:
        self._activity = "naming functions"
        for write in self.tally.unlocked_writes():
            # Variants may load different libraries, and a site numbers those of its own.
            owners = [each for each in subjects if describe_site(write.site, each.build.modules) == write.where]
            if owners and is_native(write.site):
                self._functions[write.where] = place_of(runner, owners[0], write.site).name
