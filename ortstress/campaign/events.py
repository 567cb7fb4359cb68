"""What the engine tells its listeners. The console, the log and each kind of report are listeners."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Report
from ortstress.engine.subject import Subject
from ortstress.model.plan import Build


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Started:
    name: str
    build: Build
    subjects: Sequence[Subject]


@dataclass(frozen=True)
class Progressed:
    activity: str
    seconds: float
    trials: int
    runs: int
    findings: int
    # An estimate, or 0 if there is none.
    seconds_left: float = 0.0


@dataclass(frozen=True)
class TrialFinished:
    number: int
    strategy: str
    outcome: Outcome


@dataclass(frozen=True)
class FindingSeen:
    """For the first time, with its case written. The report is as it stands now."""

    finding: Finding
    cause: str
    outcome: Outcome
    report: Report


@dataclass(frozen=True)
class FindingExplained:
    """Its case has been written again, with the smallest trial."""

    finding: Finding


@dataclass(frozen=True)
class Finished:
    report: Report
    # For timelines: each finding's trial, or with none, a trial with much overlap.
    shown: Sequence[tuple[Finding | None, Outcome]]


Event = Noted | Started | Progressed | TrialFinished | FindingSeen | FindingExplained | Finished
Listener = Callable[[Event], None]


class Bus:
    """Listeners hear one event at a time, from any thread. They only listen: none may change what an event holds."""

    def __init__(self, listeners: Sequence[Listener] = ()) -> None:
        self._listeners = tuple(listeners)
        self._lock = threading.RLock()

    def emit(self, event: Event) -> None:
        """Every listener hears the event, even if one fails: a full disk must not silence the console."""
        failure = None
        with self._lock:
            for listener in self._listeners:
                try:
                    listener(event)
                except Exception as error:
                    failure = failure or error
        if failure is not None:
            raise failure
