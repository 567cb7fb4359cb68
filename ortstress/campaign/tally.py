"""Where a run's outcomes come together. It hands each to the part that it concerns, and tells the listeners."""

import datetime
import math
import threading
import time
from collections.abc import Callable, Sequence

from ortstress.campaign.advice import Advice, Ending
from ortstress.campaign.counts import Counts
from ortstress.campaign.coverage import coverage_of, leads_of, result_of, sessions_of
from ortstress.campaign.events import Bus, FindingSeen, Noted, Progressed, Started, TrialFinished
from ortstress.campaign.extent import extent_of, is_complete
from ortstress.campaign.findings import Findings
from ortstress.campaign.gaps import gaps_of
from ortstress.campaign.lanes import LaneTimes, proven_replays
from ortstress.campaign.verdict import Policy, doubt_about, judge
from ortstress.cases.writer import CaseWriter
from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Gap, LoadResult, Report
from ortstress.engine.runtime import describe_machine
from ortstress.engine.subject import Subject
from ortstress.explain.findings import Entry
from ortstress.profiling.trace import MODEL_RUN
from ortstress.scenario.schema import Search
from ortstress.search.explored import SharedWrite

STILL_RUNNING = "it is still running"


class Tally:
    """One for each run. Any thread may call."""

    def __init__(
        self, bus: Bus, cases: CaseWriter | None = None, policy: Policy | None = None, saves_at_once: bool = True
    ) -> None:
        """With `saves_at_once`, a finding has a case before it is explained, which outlives a killed supervisor."""
        self._saves_at_once = saves_at_once
        self.bus = bus
        self.cases = cases
        self._policy = policy or Policy()
        self.subjects: Sequence[Subject] = ()
        # When the first trial began, and how long the search then took. None until each is known.
        self._began: float | None = None
        self._search_seconds: float | None = None
        self._started = ""
        self._planned_seconds = 0.0
        # For the search and what follows it, once the set-up has had its part of the budget.
        self.allowed_seconds = math.inf
        # For a search that ends with its plan.
        self.trials_left: Callable[[], int] | None = None
        # What ended the search, once it has come to an end of its own.
        self.ending: Ending | None = None
        # Guards all below. It is never held while a listener runs or a case is written.
        self._lock = threading.Lock()
        self._counts = Counts()
        self._findings = Findings()
        self._lanes = LaneTimes()
        self._loads: list[LoadResult] = []
        self._notes: list[str] = []
        self._gaps: list[Gap] = []
        self._busiest: Outcome | None = None

    def begin(self, subjects: Sequence[Subject], planned_seconds: float = 0.0) -> None:
        self.subjects, self._planned_seconds = subjects, planned_seconds
        self.bus.emit(Started(subjects[0].variant.scenario.name, subjects[0].build, subjects))
        self.start_clock()

    def start_clock(self) -> None:
        self._began = time.monotonic()
        self._started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")

    def end_search(self) -> None:
        self._search_seconds = self.seconds

    @property
    def seconds(self) -> float:
        return 0.0 if self._began is None else round(time.monotonic() - self._began, 3)

    @property
    def entries(self) -> dict[tuple[str, str, bool], Entry]:
        with self._lock:
            return dict(self._findings.entries)

    @property
    def busiest(self) -> Outcome | None:
        """The trial that makes the best picture of a run with no finding."""
        return self._busiest

    @property
    def has_more_to_try(self) -> bool:
        with self._lock:
            return self._counts.explored.has_more_to_try

    def advice(self, unfinished: str = "") -> Advice:
        search = self.subjects[0].variant.scenario.search if self.subjects else Search()
        return Advice(self._policy.caller, search, self.ending, unfinished)

    def progress(self, activity: str) -> Progressed:
        seconds, trials_left = self.seconds, self.trials_left() if self.trials_left else None
        with self._lock:
            trials, runs, findings = self._counts.trials, self._counts.total("runs"), len(self._findings.entries)
        left = self._planned_seconds - seconds
        if trials_left is not None:
            left = min(left, trials_left * seconds / trials) if trials else 0
        return Progressed(activity, seconds, trials, runs, findings, max(0, left) * (self._search_seconds is None))

    def note(self, text: str) -> None:
        with self._lock:
            if text in self._notes:
                return
            self._notes.append(text)
        self.bus.emit(Noted(text))

    def add_gap(self, gap: Gap) -> None:
        """For what the counts cannot show."""
        with self._lock:
            self._gaps.append(gap)

    def add_counts(self, more: Counts) -> None:
        with self._lock:
            self._counts.merge(more)

    def count(self, outcome: Outcome, strategy: str) -> None:
        """Takes a finished trial, and its symptoms."""
        symptoms = outcome.symptoms
        with self._lock:
            self._counts.add(outcome, strategy, proven_replays(outcome))
            self._lanes.add(outcome)
            if self._busiest is None or _busyness(outcome) > _busyness(self._busiest):
                self._busiest = outcome
            if outcome.load is not None:
                self._loads.append(outcome.load)
                # A load may have told of some while it ran.
                symptoms = [each for each in symptoms if not self._findings.has(each, outcome.subject.variant)]
            number = self._counts.trials
        self.bus.emit(TrialFinished(number, strategy, outcome))
        for symptom in symptoms:
            self._sight(symptom, outcome, strategy, number)

    def sight(self, outcome: Outcome, strategy: str) -> None:
        """Takes only the symptoms: of a load that is still running, or of a trial that was counted elsewhere."""
        with self._lock:
            number = max(1, self._counts.trials)
        for symptom in outcome.symptoms:
            self._sight(symptom, outcome, strategy, number)

    def _sight(self, symptom: Symptom, outcome: Outcome, strategy: str, trial: int) -> None:
        with self._lock:
            entry = self._findings.add(symptom, outcome, strategy, trial, self.seconds)
        if entry is None:
            return
        try:
            if self.cases is not None and self._saves_at_once:
                self.cases.save(entry.finding, symptom.cause, outcome)
        finally:
            self.bus.emit(FindingSeen(entry.finding, symptom.cause, outcome, self.report(STILL_RUNNING)))

    def unlocked_writes(self) -> list[SharedWrite]:
        with self._lock:
            return [write for write in self._counts.explored.writes.values() if write.is_unlocked]

    def unmatched_known(self) -> list[str]:
        with self._lock:
            return self._findings.unmatched([subject.variant for subject in self.subjects])

    def report(self, unfinished: str = "") -> Report:
        """The run as it stands. `unfinished` says why, with no failure, it still cannot pass."""
        with self._lock:
            counts, subjects, advice = self._counts, self.subjects, self.advice(unfinished)
            report = Report(
                trials=counts.trials,
                runs=counts.total("runs"),
                overlapped_calls=counts.total("overlapped_calls"),
                seconds=self.seconds,
                search_seconds=self._search_seconds or self.seconds,
                strict=self._policy.strict,
                fail_on_gaps=self._policy.fail_on_gaps,
                machine=describe_machine(),
                started=self._started,
                sessions=sessions_of(subjects),
                findings=self._findings.all,
                variants=[result_of(subject, counts) for subject in subjects],
                search=extent_of(subjects, counts, self._search_seconds or self.seconds),
                coverage=coverage_of(subjects, counts),
                gaps=[*gaps_of(subjects, counts, self._findings.all, advice), *self._gaps],
                leads=leads_of(counts, self._findings.entries.values()),
                memory=[use for by_look in counts.memory.values() for use in by_look.values()],
                loads=list(self._loads),
                streams=[*self._lanes.results(), *(row for load in self._loads for row in load.streams)],
                notes=list(self._notes),
            )
            doubts = [
                doubt_about(subject, result, self._loads, self._findings.has_died(result.label), advice)
                for subject, result in zip(subjects, report.variants, strict=True)
                # Its calls need not have overlapped, if no overlap could have changed anything.
                if not is_complete(subject, counts)
            ]
        if subjects:
            scenario = subjects[0].variant.scenario
            report.name, report.seed, report.ort = scenario.name, scenario.seed, subjects[0].build
        if report.search_seconds:
            report.runs_per_second = round(report.runs / report.search_seconds, 1)
        report.verdict, report.reason = judge(report, unfinished or next(filter(None, doubts), ""))
        return report


def _busyness(outcome: Outcome) -> tuple[bool, bool, bool, int, bool]:
    """Under a schedule calls overlap only because one stands still, so free threads make the truer picture."""
    is_free = outcome.trial.schedule is None
    has_runs = any(MODEL_RUN in trace.names for trace in outcome.traces.values())
    return outcome.load is not None, outcome.overlapped > 0, is_free, outcome.overlapped, has_runs
