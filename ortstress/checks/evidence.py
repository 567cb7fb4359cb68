"""What the checks read, and what they return."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ortstress.model.history import Call, History
from ortstress.model.plan import Plan
from ortstress.model.trial import Trial
from ortstress.profiling.trace import Trace
from ortstress.scenario.schema import Thresholds

# The events of one whole run, by name.
Shape = Counter[str]


@dataclass(frozen=True)
class Expectation:
    """What serial runs of a session's model look like in a trace."""

    # By input; None where that is not steady or not known.
    shapes: Sequence[Shape | None] = ()
    # Node names with a backslash, by what they turn into when written unescaped.
    altered_names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadFigures:
    """What a whole load measured, and the limits that its scenario sets."""

    limits: Thresholds
    latency_ms: Mapping[str, float]
    throughput: float
    # None if there were too few measurements.
    memory_growth_mb: float | None


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    trial: Trial
    history: History
    # By path: the trace files that exist.
    traces: Mapping[str, Trace] = field(default_factory=dict)
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    modules: Sequence[str] = ()
    load: LoadFigures | None = None


@dataclass(frozen=True)
class Symptom:
    kind: str
    # The same for every occurrence of one fault.
    cause: str
    message: str
    thread: int | None = None
    step: int | None = None

    @classmethod
    def at(cls, call: Call, kind: str, cause: str, message: str) -> "Symptom":
        return cls(kind, cause, message, call.thread, call.step)

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.cause


@dataclass(frozen=True)
class GaveUp:
    """A check could not judge all that it was given. The report shows this as a gap."""

    check: str
    # What was not judged, and how to have it judged.
    message: str
    # The same for every occurrence, where the message is not.
    cause: str = ""
    # A larger budget would have it judged. The gap adds that, since each caller has its own name for the setting.
    needs_time: bool = False


@dataclass(frozen=True)
class CutOff:
    """Runs that a window's edge cut off, which weaker guards allow."""

    runs: int


Remark = Symptom | GaveUp | CutOff
