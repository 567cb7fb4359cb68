"""What set-up learnt from a variant's serial runs: what a pass will cover, and what it will not."""

from dataclasses import dataclass, field

from ortstress.model.history import History
from ortstress.model.trial import Trial


@dataclass(frozen=True)
class SetupGap:
    kind: str
    # What was left out, then how to close the gap.
    message: str


@dataclass(frozen=True)
class SessionRecord:
    """One session of a variant, as a person would sign it off."""

    session: str
    # The model's file name. The hash covers its external data too.
    model: str
    model_sha256: str
    # Where the inputs came from, as in "2 samples, and 2 derived from them".
    inputs: str = ""
    distinct_inputs: int = 0
    # One line for each distinct set of shapes, as in "ids int64[1, 8], mask int64[1, 8]".
    shapes: tuple[str, ...] = ()
    # Those in `ignore_outputs` count in neither.
    outputs: int = 0
    outputs_compared: int = 0
    # By output: how it is compared, as in "rtol 0.001" or "exactly", or why it is not.
    tolerances: dict[str, str] = field(default_factory=dict)
    nodes: int = 0
    nodes_run: int = 0
    # Whether a thread of ORT's pools did any of a serial run's work.
    pool_used: bool = False
    gaps: tuple[SetupGap, ...] = ()
    # On another provider: how many nodes of each operator fell back to the CPU, once the graph was optimised.
    fell_back: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SerialFault:
    """Something that went wrong on one thread, and the serial trial that should show it again."""

    trial: Trial
    # What set-up itself saw, told as a history of that trial. It stands if the trial then passes.
    history: History


@dataclass(frozen=True)
class Setup:
    sessions: tuple[SessionRecord, ...] = ()
    faults: tuple[SerialFault, ...] = ()
