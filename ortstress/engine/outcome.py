"""A trial that has run and been checked."""

from dataclasses import dataclass, field

from ortstress.checks.evidence import GaveUp, Symptom
from ortstress.engine.results import LoadResult
from ortstress.engine.subject import Subject
from ortstress.model.history import History
from ortstress.model.trial import Trial
from ortstress.profiling.trace import Trace


@dataclass
class Outcome:
    subject: Subject
    trial: Trial
    history: History
    symptoms: list[Symptom] = field(default_factory=list)
    runs: int = 0
    overlapped: int = 0
    cut_off: int = 0
    traces: dict[str, Trace] = field(default_factory=dict)
    # The small trace files of a failed trial, by name.
    files: dict[str, bytes] = field(default_factory=dict)
    load: LoadResult | None = None
    gave_up: list[GaveUp] = field(default_factory=list)
    # For a survey that failed: the same schedule with no survey, if that failed too.
    unsurveyed: "Outcome | None" = None

    def symptom(self, key: tuple[str, str]) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.key == key), None)
