"""A trial: one program (threads x steps) and, when it is controlled, one schedule."""

from dataclasses import dataclass, field
from typing import Any

# Steps that make one ORT Run.
RUN_KINDS = frozenset({"run", "run_async", "run_iobinding", "shrink_arena", "replay"})
PROFILING_KINDS = frozenset({"start_profiling", "end_profiling"})
LIFETIME_KINDS = frozenset({"create_session", "drop_session", "fork"})

# A site names a place in code: a module number above an offset into that module.
MODULE_SHIFT = 40
GUARD_MODULE = 255
STEP_ENTRY = 1


@dataclass(frozen=True)
class Step:
    kind: str
    session: str
    input: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    # Long enough, before the step, for ORT's pool threads to stop spinning and sleep.
    pause_us: int = 0

    @property
    def signature(self) -> str:
        """Equal for steps that go through the same code."""
        return f"{self.kind} {self.session} {sorted(self.settings.items())}"


@dataclass(frozen=True)
class Thread:
    name: str
    steps: tuple[Step, ...]
    delay_us: int = 0


@dataclass(frozen=True)
class Position:
    """A place in a step: the `nth` call from `site`, then on to `address`, then `instructions` more."""

    site: int = STEP_ENTRY
    nth: int = 0
    address: int = 0
    instructions: int = 0


@dataclass(frozen=True)
class Preemption:
    thread: int
    step: int
    at: Position = Position()


@dataclass(frozen=True)
class Schedule:
    """The first thread in `order` that can run does. A preemption sends its thread to the back."""

    order: tuple[int, ...]
    preemptions: tuple[Preemption, ...] = ()


@dataclass(frozen=True)
class Load:
    """One long free run. The trial's last thread has no steps: it opens and ends the windows."""

    seconds: float
    rate: float | None = None
    window_seconds: float | None = None
    # A window also ends after this many runs, to stay far below ORT's event cap.
    window_runs: int = 1 << 30
    seed: int = 0


@dataclass(frozen=True)
class Trial:
    sessions: tuple[str, ...]
    threads: tuple[Thread, ...]
    schedule: Schedule | None = None
    serial: bool = False
    fresh_process: bool = False
    # Large models that the program leaves as it found them are kept loaded between trials.
    reuse_sessions: bool = False
    # Repeat the program for about this long and watch memory.
    leak_seconds: float = 0.0
    load: Load | None = None
    # Also report every site and single-stepped address that was passed.
    survey: bool = False

    @property
    def steps(self) -> list[Step]:
        return [step for thread in self.threads for step in thread.steps]
