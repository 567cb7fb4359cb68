"""Searches one scenario on two releases, and says what the second changes."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ortstress.campaign.compare.costs import Side, compare_costs
from ortstress.campaign.compare.outputs import OutputDifference, compare_outputs
from ortstress.campaign.compare.summary import Comparison
from ortstress.campaign.events import Bus, Event, Finished, Listener, Progressed, Started
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.campaign.verdict import Policy, judge
from ortstress.cases.writer import CaseWriter
from ortstress.engine.results import Finding, Gap, Report
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import Runtime
from ortstress.engine.subject import Subject, samples_of
from ortstress.errors import BadInput, CannotRun
from ortstress.explain.findings import Entry
from ortstress.scenario.variant import Variant
from ortstress.search.hunt import Reproducer, narrowed_to

# A finding that one search made and the other did not may be luck, so the other release is asked for it by name.
_SECOND_LOOK_TRIES = 20
_SECOND_LOOK_SECONDS = 3.0
# Each takes several seconds.
_MOST_COSTED_VARIANTS = 4


@dataclass(frozen=True)
class CompareSettings:
    out: Path
    policy: Policy
    private: bool
    jobs: int
    # Makes what writes one release's report into a folder.
    report_writer: Callable[[Path], Listener]


class _Release:
    """One side's run. Its report and cases go into a folder of that side's name."""

    def __init__(self, side: str, runtime: Runtime, settings: CompareSettings) -> None:
        self.side = side
        self.runtime = runtime
        self.folder = settings.out / side
        self.tally = Tally(Bus([self._listen]), CaseWriter(self.folder, runtime, settings.private), settings.policy)
        self.subjects: dict[str, Subject] = {}
        self.runners: list[Runner] = []
        self.run: Run | None = None

    def _listen(self, event: Event) -> None:
        if isinstance(event, Started):
            self.subjects = {subject.variant.label: subject for subject in event.subjects}

    def shows(self, entry: Entry) -> bool:
        """Whether the other release's finding is here too."""
        if any(own.key == entry.key for own in self.tally.entries.values()):
            return True
        sample = entry.best
        subject, trial = self.subjects[sample.subject.variant.label], sample.trial
        if trial.load is not None:
            return False  # both ran the same load to its end
        reproducer = Reproducer(self.runners[0], lambda symptom: symptom.key == entry.key)
        if trial.schedule and trial.schedule.preemptions:
            # Its places belong to the other binary.
            return bool(reproducer.search([narrowed_to(subject, trial)], "explore", _SECOND_LOOK_SECONDS).outcome)
        return bool(reproducer.repeat(subject, trial, _SECOND_LOOK_TRIES, _SECOND_LOOK_SECONDS, hits=1).outcome)


class Compare:
    """A job for a supervisor."""

    workers = 1

    def __init__(
        self, variants: Sequence[Variant], old: Runtime, new: Runtime, bus: Bus, settings: CompareSettings
    ) -> None:
        self.tally = Tally(bus)
        self.comparison = Comparison()
        self._variants = variants
        self._settings = settings
        self._old = _Release("old", old, settings)
        self._new = _Release("new", new, settings)
        self._came: list[Finding] = []
        self._gaps: list[Gap] = []
        self._activity = "setting up"

    def perform(self, runners: Sequence[Runner]) -> None:
        self.tally.start_clock()
        with contextlib.ExitStack() as cleanup:
            for release in (self._old, self._new):
                # Apart, since references are stored under a digest of the inputs, whichever release made them.
                scratch = runners[0].scratch / release.side
                scratch.mkdir()
                for _ in range(self._settings.jobs):
                    runner = Runner(release.runtime.python, scratch, runners[0].stop, release.tally.note)
                    release.runners.append(cleanup.enter_context(runner))
                self._search(release)
            self._activity = "looking again for what only one release showed"
            self._sort_findings()
            self._activity = "measuring latency and memory"
            self._compare_variants()

    def progress(self) -> Progressed:
        release = self._new if self._new.run else self._old
        counts = release.run.progress() if release.run else self.tally.progress("")
        return dataclasses.replace(counts, activity=self._activity, seconds=self.tally.seconds)

    def conclude(self, unfinished: str) -> Finished:
        old, new = (self._write_report(release, unfinished) for release in (self._old, self._new))
        self.comparison.old, self.comparison.new = (each.ort.version if each.ort else "" for each in (old, new))
        findings = [replace(each, case=each.case and f"new/{each.case}", variants=[]) for each in self._came]
        findings += [
            _changed_output(each, self.comparison) for each in self.comparison.outputs if each.beyond_tolerance
        ]
        report = replace(new, findings=findings, variants=[], gaps=[*new.gaps, *self._gaps], seconds=self.tally.seconds)
        report.comparison = msgspec.to_builtins(self.comparison)
        if not unfinished:
            report.notes = [*new.notes, *self.comparison.sentences()]
        doubts = [
            f"the {side} release: {r.reason}" for side, r in (("old", old), ("new", new)) if r.verdict == "inconclusive"
        ]
        report.verdict, report.reason = judge(report, unfinished or next(iter(doubts), ""))
        if report.verdict != "inconclusive":
            report.reason += f" that {self.comparison.new} brings over {self.comparison.old}"
        return Finished(report, [])

    def _search(self, release: _Release) -> None:
        self._activity = f"searching the {release.side} release"
        inputs = {
            label: {name: samples_of(subject, name) for name in subject.models}
            for label, subject in self._old.subjects.items()
        }
        release.run = Run(self._variants, release.tally, len(release.runners), inputs=inputs)
        try:
            release.run.perform(release.runners)
        except BadInput as error:
            if release is self._old:
                raise
            raise CannotRun(f"the old release runs this scenario, but the new one does not: {error}") from error

    def _sort_findings(self) -> None:
        old, new, comparison = self._old, self._new, self.comparison
        for entry in new.tally.entries.values():
            if old.shows(entry):
                comparison.stayed.append(_told(entry.finding))
            else:
                comparison.came.append(_told(entry.finding))
                self._came.append(entry.finding)
        in_new = {entry.key for entry in new.tally.entries.values()}
        for entry in old.tally.entries.values():
            if entry.key not in in_new:
                (comparison.stayed if new.shows(entry) else comparison.went).append(_told(entry.finding))

    def _compare_variants(self) -> None:
        """Variants that differ only in their actors have the same answers and the same costs."""
        compared: set[str] = set()
        costed: list[object] = []
        for label, old in self._old.subjects.items():
            new = self._new.subjects[label]
            for name, folder in old.input_folders.items():
                if folder not in compared and name in old.plan.sessions:
                    compared.add(folder)
                    self.comparison.outputs += compare_outputs(name, old.plan.sessions[name], new.plan.sessions[name])
            setting = (old.plan.process, old.plan.sessions)
            if setting not in costed and len(costed) < _MOST_COSTED_VARIANTS:
                costed.append(setting)
                costs = compare_costs(Side(self._old.runners[0], old), Side(self._new.runners[0], new), label)
                self.comparison.costs += costs
                if not costs:
                    problem = "Latency and memory were not compared: that takes a step that runs on both releases."
                    self._gaps.append(Gap("costs_not_compared", problem, (label,) if label else ()))

    def _write_report(self, release: _Release, unfinished: str) -> Report:
        if release.run is None:
            return release.tally.report(unfinished)
        finished = release.run.conclude(unfinished)
        release.folder.mkdir(exist_ok=True)
        self._settings.report_writer(release.folder)(finished)
        return finished.report


def _told(finding: Finding) -> str:
    return f"{finding.kind}: {finding.message}"


def _changed_output(difference: OutputDifference, comparison: Comparison) -> Finding:
    message = f"output '{difference.output}' differs from that of {comparison.old}: {difference.beyond_tolerance}"
    advice = f"If that is close enough, raise sessions.{difference.session}.tolerance."
    return Finding("wrong_output", message, count=1, threads=1, steps=1, strategy="compare", notes=[advice])
