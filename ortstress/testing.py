"""Property-based tests on real ORT: a Hypothesis strategy, and the runner behind the pytest fixture."""

import atexit
import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from hypothesis import strategies as st

from ortstress.cases.columns import columns_as_text
from ortstress.cases.writer import CaseWriter
from ortstress.engine.outcome import Outcome
from ortstress.engine.prepare import Preparer
from ortstress.engine.results import Finding, Rate
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import Runtime, choose_runtime
from ortstress.engine.subject import Subject
from ortstress.explain.findings import describe
from ortstress.explain.interleaving import step_text
from ortstress.model.scratch import scratch_folder
from ortstress.model.trial import Trial
from ortstress.scenario.sources import read_source, tree_of, variants_of
from ortstress.search.hunt import Reproducer
from ortstress.search.rounds import drive
from ortstress.search.strategies.generated import survey_positions, trials
from ortstress.text import printable

# About a second of boundary search, before the first draw.
_SURVEY_TRIALS = 200
# The same where each trial is far dearer.
_LARGE_SURVEY_TRIALS = 20
# Enough to tell a steady failure from an unsteady one.
_RATE_TRIES = 5
# Hypothesis meets many failures while it shrinks, so none may take long.
_RATE_SECONDS = 1.0


class Bench:
    """The warm worker that all tests of a process share."""

    # Set by the pytest plugin, from its options.
    choice: tuple[str | None, str | None] = (None, None)

    def __init__(self) -> None:
        self.runtime: Runtime = choose_runtime(*self.choice, print)
        cleanup = contextlib.ExitStack()
        atexit.register(cleanup.close)
        self.runner = cleanup.enter_context(Runner(self.runtime.python, Path(cleanup.enter_context(scratch_folder()))))
        self.preparer = Preparer(self.runner, print)


@functools.cache
def _bench() -> Bench:
    return Bench()


@dataclass(frozen=True, repr=False)
class Interleaving:
    """A program and its schedule."""

    _subject: Subject
    _trial: Trial

    @property
    def threads(self) -> int:
        return len(self._trial.threads)

    @property
    def steps(self) -> int:
        return len(self._trial.steps)

    @property
    def preemptions(self) -> int:
        return len(self._trial.schedule.preemptions) if self._trial.schedule else 0

    def __repr__(self) -> str:
        trial, label = self._trial, self._subject.variant.label
        threads = "; ".join(
            f"{t.name}: {', '.join(step_text(s, len(trial.sessions) > 1) for s in t.steps)}" for t in trial.threads
        )
        return f"<Interleaving {f'{label} [{threads}]'.lstrip()}, preemptions={self.preemptions}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def interleavings(
    scenario: str | os.PathLike[str] | Mapping[str, Any], *, set: Mapping[str, Any] | None = None
) -> st.SearchStrategy[Interleaving]:
    """Programs and schedules within a scenario: a file, a bundled name, or a mapping in the same format.

    `set` changes values as `--set` does. The first draw starts a worker, and surveys the scenario's
    steps to learn where they can be preempted.
    """
    settings = [(key, tree_of(value, f"set[{key!r}]")) for key, value in (set or {}).items()]
    source = (
        (tree_of(scenario, "scenario"), Path("scenario"))
        if isinstance(scenario, Mapping)
        else read_source(Path(scenario))
    )
    variants = variants_of(source[0], source[1].absolute(), settings)

    def of_subject(subject: Subject) -> st.SearchStrategy[Interleaving]:
        survey = survey_positions(
            subject, _LARGE_SURVEY_TRIALS if subject.is_large or subject.has_lanes else _SURVEY_TRIALS
        )
        positions = drive(survey, functools.partial(_bench().runner.run, subject))
        return trials(subject, positions).map(lambda trial: Interleaving(subject, trial))

    return st.deferred(lambda: st.one_of([of_subject(_bench().preparer.prepare(variant)) for variant in variants]))


@dataclass(frozen=True)
class Result:
    # Each has kind, message, known, and replay.hits of replay.tries.
    findings: list[Finding]
    overlapped_calls: int


@dataclass
class TrialRunner:
    """The `ortstress_runner` fixture."""

    _results: dict[tuple[int, bytes], tuple[Result, Outcome | None]] = field(default_factory=dict, repr=False)
    _last_failure: tuple[Finding, Outcome] | None = field(default=None, repr=False)

    def run(self, interleaving: Interleaving) -> Result:
        """An interleaving runs once, and its result stands. So an unsteady failure has a rate, and is not Flaky."""
        return self._judged(interleaving)[0]

    def check(self, interleaving: Interleaving, *, strict: bool = False) -> None:
        """Fails on a finding that the scenario does not list as known, or on any with `strict`."""
        __tracebackhide__ = True
        result, outcome = self._judged(interleaving)
        finding = next((finding for finding in result.findings if strict or not finding.known), None)
        if finding is not None and outcome is not None:
            self._last_failure = finding, outcome
            columns = columns_as_text(finding.interleaving)
            text = f"{finding.kind}: {finding.message}\n{columns}\nfailed in {finding.replay} tries"
            raise AssertionError(printable(text))

    def _judged(self, interleaving: Interleaving) -> tuple[Result, Outcome | None]:
        subject, trial = interleaving._subject, interleaving._trial
        key = id(subject), msgspec.json.encode(trial)
        if key not in self._results:
            outcome, findings = _bench().runner.run(subject, trial), []
            for symptom in outcome.symptoms:
                reproducer = Reproducer(_bench().runner, functools.partial(_has_key, symptom.key))
                again = reproducer.repeat(subject, trial, _RATE_TRIES - 1, _RATE_SECONDS).rate
                known = subject.variant.is_known(symptom.kind, symptom.message)
                findings.append(Finding(symptom.kind, "", known, 1, replay=Rate(again.hits + 1, again.tries + 1)))
                describe(findings[-1], outcome, symptom)
            self._results[key] = Result(findings, outcome.overlapped), outcome if findings else None
        return self._results[key]

    def _save_last_failure(self, out: Path) -> str:
        """Hypothesis runs its smallest failure last. Returns the command that replays it."""
        assert self._last_failure is not None
        finding, outcome = self._last_failure
        cause = next(s.cause for s in outcome.symptoms if s.message == finding.message)
        CaseWriter(out, _bench().runtime).save(finding, cause, outcome)
        return finding.command


def _has_key(key: tuple[str, str], symptom: Any) -> bool:
    return bool(symptom.key == key)
