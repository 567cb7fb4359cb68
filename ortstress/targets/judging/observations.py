"""What one run of the user's code did. It is plain data, since the process that saw it is gone when it is judged."""

import zlib
from array import array
from dataclasses import dataclass, field

from ortstress.model.code import Awaits, Detour, Shared, Stop, call_text
from ortstress.model.moves import Moves
from ortstress.model.steps import UsersCall
from ortstress.model.trial import Interruption, Step
from ortstress.targets.judging.values import Result

# The thread whose requests are the passing of time, and the one that makes more calls after the check.
TIME, AFTERWARDS = -1, -2


@dataclass(frozen=True)
class Jump:
    seconds: float
    # So many pending timeouts expire, and are dealt with, before the one that is left to race with the calls.
    dealt_with: int


@dataclass(frozen=True)
class Request:
    """One call of a program. Equal ones do the same."""

    thread: int
    function: str
    argument: str
    # None only lets the started threads run.
    action: UsersCall | Jump | None = field(compare=False)
    input: int = field(compare=False, default=0)
    # Seeds the random numbers that it draws.
    stream: int = 0
    # By file and line: how many of its waits there are made to fail.
    failing: tuple[tuple[str, int], ...] = ()
    interruption: Interruption | None = None

    @classmethod
    def of(cls, thread: int, number: int, step: Step, seed: int = 0) -> "Request":
        action = step.action
        assert isinstance(action, UsersCall)
        argument = action.argument_text(step.input)
        return cls(
            thread, action.function, argument, action, step.input, zlib.crc32(b"%d %d %d" % (seed, thread, number))
        )

    @classmethod
    def for_jump(cls, jump: Jump) -> tuple["Request", "Request"]:
        """A call may come before the jump, after the timer has done its work, or between the two."""
        return cls(TIME, "jump", repr(jump), jump), cls(TIME, "timer", "", None)

    @property
    def is_disturbed(self) -> bool:
        return bool(self.failing) or self.interruption is not None

    def __str__(self) -> str:
        return call_text(self.function, self.argument)


@dataclass(frozen=True)
class Observed:
    request: Request
    # None matches any result but being stuck.
    result: Result | None
    step: int = 0
    begin: int = 0
    end: int = 0
    # The call gave up, so its work may have been done at any later time.
    is_late: bool = False


@dataclass(frozen=True)
class Conditions:
    """What may differ between two serial runs of one order."""

    # How long each reading of a clock takes.
    stride: float = 0.0
    # Seeds how far the started threads get between calls. Without it, they run only while a call waits.
    lag: int | None = None
    lag_seconds: float = 0.0
    # Blocks of memory that are mapped only so that the callers get other identifiers.
    spare_blocks: int = 0
    # For the random numbers that the started threads draw.
    seed: int = 0


@dataclass(frozen=True)
class Blockage:
    """A thread that waits, and that nothing is left to wake."""

    thread: str
    number: int
    is_caller: bool
    # What a started thread runs.
    function: str
    # The line of the user's code, and the library function that it is in, as in "Queue.get".
    where: str
    inside: str
    holder: str | None
    # The holder has made its last call, or its thread has ended.
    is_abandoned: bool = False


@dataclass(frozen=True)
class ThreadError:
    thread: str
    number: int | None
    result: Result
    # It ended a "thread" or a "task", lies in a "future" that nobody has read, or came from the app's "shutdown".
    place: str = "thread"
    # One of the thread's waits timed out only because another thread was slow.
    was_disturbed: bool = False


@dataclass
class Ending:
    """The state after the calls, once the background work has come to rest."""

    failed_check: Result | None = None
    thread_errors: list[ThreadError] = field(default_factory=list)
    # The started threads that wait with no limit, and the functions of those that have ended.
    waiting: list[Blockage] = field(default_factory=list)
    finished: set[str] = field(default_factory=set)
    # The started threads that the last call left in a timed wait.
    pending_timeouts: int = 0


@dataclass
class Seen:
    calls: list[Observed] = field(default_factory=list)
    # None if the calls never got that far.
    ending: Ending | None = None
    # Empty unless a call is stuck.
    blockages: list[Blockage] = field(default_factory=list)
    # How long it took on the clock that the code saw, without the jumps.
    seconds: float = 0.0
    has_jumps: bool = False
    # Whether a started thread's timeout expired in a jump.
    had_timers: bool = False
    has_started_threads: bool = False
    has_unscheduled_thread: bool = False
    reads_clock: bool = False
    draws_random: bool = False
    draws_unrepeatably: bool = False
    # In real time.
    setup_seconds: float = 0.0
    # For each line that ran: when it began, the number of its thread, and its site.
    trail: "array[int]" = field(default_factory=lambda: array("q"))
    # If accesses were logged: what was raced, and when the line of each of its accesses began.
    shared: Shared | None = None
    contested_lines: list[int] = field(default_factory=list)
    events: list[tuple[int, int, str]] = field(default_factory=list)
    awaits: list[Awaits] = field(default_factory=list)
    loop_threads: list[int] = field(default_factory=list)
    # The number of the thread that made the calls afterwards.
    director: int = -1
    # Surveys only.
    stops: list[Stop] = field(default_factory=list)
    detours: list[Detour] = field(default_factory=list)
    moves: Moves | None = None

    @property
    def results(self) -> list[Result]:
        """Of a serial run. Shorter than its order if a call got stuck, which is then the last."""
        return [call.result or Result() for call in self.calls]

    @property
    def slowest_call_seconds(self) -> float:
        return max((call.end - call.begin for call in self.calls), default=0) / 1e9

    @property
    def thread_errors(self) -> list[ThreadError]:
        return self.ending.thread_errors if self.ending else []
