"""Counts trials, merges equal causes into findings, and reaches the verdict."""

import threading
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ortstress.campaign.events import Bus, FindingSeen, Noted, TrialFinished
from ortstress.checks.shapes import REPLAY, recorded_runs
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Report, Sighting, VariantResult
from ortstress.engine.streams import Streams
from ortstress.engine.subject import Subject
from ortstress.explain.findings import Entry, describe, preference
from ortstress.profiling.trace import MODEL_RUN


class Tally:
    def __init__(self, bus: Bus, strict: bool = False) -> None:
        self.report = Report(strict=strict)
        self.subjects: Sequence[Subject] = ()
        self.entries: dict[tuple[str, str, bool], Entry] = {}
        self.busiest: Outcome | None = None
        self.paths: set[int] = set()
        self.streams: dict[str, Streams] = {}
        self.began = 0.0
        self._bus = bus
        self._results: dict[str, VariantResult] = {}
        self._strategies: Counter[str] = Counter()
        self._lock = threading.RLock()

    def begin(self, subjects: Sequence[Subject]) -> None:
        self.subjects = subjects
        scenario, report = subjects[0].variant.scenario, self.report
        report.name, report.seed, report.ort = scenario.name, scenario.seed, subjects[0].build
        for subject in subjects:
            uncompared = sorted({name for plan in subject.plan.sessions.values() for name in plan.uncompared})
            self._results[subject.variant.label] = VariantResult(subject.variant.label, not_compared=uncompared)
        report.variants = list(self._results.values())
        self.began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began if self.began else 0.0

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)
            self._bus.emit(Noted(text))

    def count(self, outcome: Outcome, strategy: str) -> None:
        with self._lock:
            label, history = outcome.subject.variant.label, outcome.history
            controlled = outcome.trial.schedule is not None
            counts = (
                1,
                int(controlled),
                outcome.runs,
                outcome.overlapped,
                outcome.cut_off,
                len(outcome.traces),
            )
            self.add_counts(VariantResult(label, *counts), {strategy: 1})
            if controlled:
                self.paths.add(hash(tuple(call.path for call in history.calls)))
                self.report.coverage.trials_with_lapses += bool(history.lapses)
            if outcome.load is not None:
                self.report.loads.append(outcome.load)
            if outcome.subject.has_lanes:
                self._count_lanes(outcome)
            if self.busiest is None or _busyness(outcome) > _busyness(self.busiest):
                self.busiest = outcome
            self._bus.emit(TrialFinished(self.report.trials, strategy, outcome))
            if outcome.load is None:  # a load tells of its findings as it goes
                self.sight(outcome, strategy)

    def add_counts(self, more: VariantResult, strategies: dict[str, int]) -> None:
        with self._lock:
            result, report = self._results[more.label], self.report
            for name in (
                "trials",
                "controlled_trials",
                "runs",
                "overlapped_calls",
                "cut_off_runs",
                "traces",
                "proven_replays",
            ):
                setattr(result, name, getattr(result, name) + getattr(more, name))
            report.trials += more.trials
            report.runs += more.runs
            report.overlapped_calls += more.overlapped_calls
            self._strategies.update(strategies)

    def _count_lanes(self, outcome: Outcome) -> None:
        label, history = outcome.subject.variant.label, outcome.history
        for window in history.windows:
            if window.path in outcome.traces and history.wall_offset is not None:
                since = (history.begin + history.wall_offset - window.clock) / 1000
                runs = recorded_runs(outcome.traces[window.path])
                self._results[label].proven_replays += sum(run.shape == REPLAY and run.at >= since for run in runs)
        if outcome.trial.schedule is None and outcome.load is None:
            streams = self.streams.setdefault(label, Streams())
            for index, thread in enumerate(outcome.trial.threads):
                calls = [call for call in history.calls if call.thread == index and call.launched and not call.error]
                for captured in {not call.uncaptured for call in calls}:
                    times = [call.end - call.launched for call in calls if (not call.uncaptured) == captured]
                    streams.add(thread.name, captured, np.array(times))

    def sight(self, outcome: Outcome, strategy: str, times: int = 1) -> None:
        with self._lock:
            variant = outcome.subject.variant
            for symptom in outcome.symptoms:
                known = variant.is_known(symptom.kind, symptom.message)
                entry = self.entries.get((*symptom.key, known))
                is_new = entry is None
                if entry is None:
                    first = max(1, self.report.trials)
                    finding = Finding(symptom.kind, "", known, 0, first, round(self.seconds, 3), strategy=strategy)
                    describe(finding, outcome, symptom)
                    entry = self.entries[*symptom.key, known] = Entry(finding, symptom.key)
                    self.report.findings.append(finding)
                if variant.label not in entry.samples:
                    entry.finding.variants.append(Sighting(variant.label))
                entry.samples[variant.label] = min(entry.samples.get(variant.label, outcome), outcome, key=preference)
                entry.finding.count += times
                next(seen for seen in entry.finding.variants if seen.variant == variant.label).count += times
                if is_new:
                    self._bus.emit(
                        FindingSeen(entry.finding, symptom.cause, outcome, self.conclude("it is still running"))
                    )

    def conclude(self, unfinished: str = "") -> Report:
        """`unfinished` says why a run with no failure still cannot pass."""
        with self._lock:
            report = self.report
            report.seconds = round(self.seconds, 3)
            searched = report.search_seconds or report.seconds
            report.runs_per_second = round(report.runs / searched, 1) if searched else 0.0
            report.coverage.trials_by_strategy = dict(self._strategies)
            report.coverage.distinct_paths = len(self.paths)
            report.streams = [row for label, streams in self.streams.items() for row in streams.results(label)]
            report.streams += [row for load in report.loads for row in load.streams]
            failing = sum(map(report.fails, report.findings))
            doubt = unfinished or next(filter(None, map(self._doubt, self.subjects)), "")
            known = f" beyond the {len(report.findings)} known" if report.findings else ""
            report.verdict = "fail" if failing else "inconclusive" if doubt else "pass"
            report.reason = f"{failing} finding{'s' * (failing > 1)}" if failing else doubt or f"no finding{known}"
            return report

    def _doubt(self, subject: Subject) -> str:
        label = subject.variant.label
        result, where = self._results[label], f" for {label}" if label else ""
        if not result.trials:
            return f"no trial ran{where}: raise the budget"
        # A trial that dies leaves no times behind, but a known crash is what that variant has to show.
        died = any(label in entry.samples and entry.key[0] in ("crash", "hang") for entry in self.entries.values())
        if subject.variant.scenario.load and subject.makes_runs and not (result.runs or died):
            return f"the load made no run{where}: raise its duration or its rate"
        load = subject.variant.scenario.load
        unmeasured = any(each.variant == label and each.memory_growth_mb is None for each in self.report.loads)
        if load and load.thresholds.max_memory_growth_mb is not None and unmeasured and not died:
            return f"memory growth was not measured{where}: it takes two seconds, or four windows if they rotate"
        if subject.is_concurrent and not result.overlapped_calls and not died:
            return f"no calls overlapped{where}, so nothing was shown about concurrency"
        return ""


def _busyness(outcome: Outcome) -> tuple[bool, bool, int]:
    has_runs = any(MODEL_RUN in trace.names for trace in outcome.traces.values())
    return outcome.load is not None, has_runs, outcome.overlapped
