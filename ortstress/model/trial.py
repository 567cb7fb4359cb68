"""A trial: one program (threads x steps), and one mode in which to run it. Cases store it by cases/format_1.py."""

import enum
import functools
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ortstress.model.audit import Audit, Target
from ortstress.model.memory import Look
from ortstress.model.sites import NO_SITE, STEP_ENTRY, Site
from ortstress.model.steps import EXEC, KIND_OF, TRAITS, Action

A = TypeVar("A", bound=Action)
# As in scheduler/core/api.h. Beside the user's code, native threads are numbered from this far after the program's.
NATIVE_NUMBERS = 512


@dataclass(frozen=True)
class Step:
    # These two are `action`, as it is stored.
    kind: str
    session: str
    input: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    # Long enough, before the step, for ORT's pool threads to stop spinning and sleep.
    pause_us: int = 0
    # It uses a second session of the same model and options, to race what sessions share.
    on_twin: bool = False

    @classmethod
    def of(cls, action: Action, session: str, input: int = 0) -> "Step":
        return cls(KIND_OF[type(action)], session, input, action.settings)

    @functools.cached_property
    def action(self) -> Action:
        return TRAITS[self.kind](**self.settings)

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
    """Where in a step to stop: at the `nth` point at `site`, then on to `address`, then `instructions` more."""

    site: Site = STEP_ENTRY
    nth: int = 0
    address: Site = NO_SITE
    instructions: int = 0
    # With 0, the way to `address` also ends at the next point. Otherwise it ends only on this many arrivals there.
    passes: int = 0


@dataclass(frozen=True)
class Preemption:
    thread: int
    step: int
    at: Position = Position()
    # The thread stands still until the others can do no more. Meanwhile, so many of their timeouts may expire.
    timeouts: int = 0


@dataclass(frozen=True)
class Interruption:
    """At the `nth` await of a call's task, it is cancelled, or else its client disconnects."""

    thread: int
    step: int
    nth: int
    disconnects: bool = False


@dataclass(frozen=True)
class Schedule:
    """The first thread in `order` that can run does. A preemption sends its thread to the back."""

    order: tuple[int, ...]
    preemptions: tuple[Preemption, ...] = ()
    # For each signal of a condition variable that finds several waiters: which it wakes. Beyond these, the first.
    wakes: tuple[int, ...] = ()
    # For the random numbers that the user's calls draw.
    seed: int = 0
    interruptions: tuple[Interruption, ...] = ()
    # Unless this is None, a thread runs until it waits or is preempted. Whenever several Python threads could run next,
    # the next of these does. Beyond them, the first in line.
    turns: tuple[int, ...] | None = None
    # A thread that is started gets in line before those that are preempted, and not behind them.
    new_threads_go_first: bool = True
    # The app is shut down as soon as its requests have ended or been cancelled, while their jobs may still be at work.
    shuts_down_early: bool = False


@dataclass(frozen=True)
class Load:
    """One long free run."""

    seconds: float
    rate: float | None = None
    window_seconds: float | None = None
    # A window also ends after this many runs, to stay far below ORT's event cap.
    window_runs: int = 1 << 30
    seed: int = 0


class Mode(enum.Enum):
    # All threads at once, left to the kernel.
    FREE = enum.auto()
    # One thread after another, each waiting for its asynchronous runs.
    SERIAL = enum.auto()
    # One thread at a time, as the schedule says.
    CONTROLLED = enum.auto()
    # The program over and over on the same sessions, while memory is measured.
    LEAK = enum.auto()
    LOAD = enum.auto()


@dataclass(frozen=True)
class Trial:
    sessions: tuple[str, ...]
    threads: tuple[Thread, ...]
    schedule: Schedule | None = None
    serial: bool = False
    fresh_process: bool = False
    # Sessions that are expensive to create, and that the program leaves as it found them, are kept between trials.
    reuse_sessions: bool = False
    leak_seconds: float = 0.0
    look: Look = field(default_factory=Look)
    load: Load | None = None
    # Also report every point and single-stepped address that was passed.
    survey: bool = False
    # A quicker survey, of the user's lines alone.
    lines_only: bool = False
    # Also report the moves of the user's code, and which of them conflict. The schedule must have `turns`.
    records_moves: bool = False
    # If it fails, also report what of the user's state it raced.
    logs_accesses: bool = False
    # Under control, it runs in a new process with sessions that have never run, and ORT's own threads are controlled.
    from_template: bool = False
    # Calls with the same input are given the very same arrays.
    shares_inputs: bool = False
    audit: Audit | None = None
    target: Target | None = None

    @property
    def mode(self) -> Mode:
        if self.load is not None:
            return Mode.LOAD
        if self.leak_seconds:
            return Mode.LEAK
        if self.schedule is not None:
            return Mode.CONTROLLED
        return Mode.SERIAL if self.serial else Mode.FREE

    @property
    def steps(self) -> list[Step]:
        return [step for thread in self.threads for step in thread.steps]

    @property
    def uses_code(self) -> bool:
        """If its plan has any. A trial without steps asks what the code loads."""
        return not self.steps or any(step.action.calls_code for step in self.steps)

    @property
    def twins(self) -> list[str]:
        """The sessions that are there twice."""
        return list(dict.fromkeys(step.session for step in self.steps if step.on_twin))

    @property
    def is_forked(self) -> bool:
        return self.from_template and self.mode is Mode.CONTROLLED

    def without_survey(self) -> "Trial":
        return replace(self, survey=False, lines_only=False, records_moves=False)

    def actions(self, kind: type[A]) -> list[A]:
        return [step.action for step in self.steps if isinstance(step.action, kind)]

    @property
    def can_overlap(self) -> bool:
        return len(self.threads) > 1 or self.rotates_windows or any(step.action.is_async for step in self.steps)

    @property
    def rotates_windows(self) -> bool:
        return self.load is not None and self.load.window_seconds is not None

    def thread_name(self, index: int) -> str:
        """Threads beyond the program's are numbered after them."""
        if index < len(self.threads):
            return self.threads[index].name
        if any(step.kind == EXEC for step in self.steps):
            return f"thread {index}"
        if index >= len(self.threads) + NATIVE_NUMBERS:
            return f"native thread {index - len(self.threads) - NATIVE_NUMBERS}"
        return "windows" if self.load else f"started thread {index - len(self.threads) + 1}"
