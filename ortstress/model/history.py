"""A history: what happened in one trial. Times are monotonic nanoseconds."""

from dataclasses import dataclass, field

from ortstress.model.audit import Access
from ortstress.model.code import CodeRecord
from ortstress.model.command import CommandRecord
from ortstress.model.memory import MemoryRecord
from ortstress.model.sites import NO_SITE, Site
from ortstress.model.steps import TRAITS, Action

# The thread number of the calls that close sessions after the actors have finished.
TEARDOWN = -1


@dataclass
class Call:
    thread: int
    step: int
    kind: str
    session: str
    input: int = 0
    tid: int = 0
    # Which creation of the session took the call.
    instance: int = -1
    begin: int = 0
    end: int = 0
    error: str | None = None
    # A start that opened a window.
    opened: bool = False
    # An end or a close that ended one: the path of its trace.
    trace: str = ""
    # A run that asked for a trace of its own: what that file's name begins with.
    trace_prefix: str = ""
    # A replay that bypassed the graph.
    uncaptured: bool = False
    terminated: bool = False
    mismatch: str | None = None
    child_signal: int = 0
    # replay: when the graph was launched, after any wait for the device.
    launched: int = 0
    on_twin: bool = False
    # The window that the guard let this run into, and when.
    window: int = -1
    admitted: int = 0
    # Under control: a digest of the sites passed, and where locks still held were taken.
    path: int = 0
    sites: list[Site] = field(default_factory=list)
    locks_held: list[Site] = field(default_factory=list)
    # In a survey, by their place in `sites`: where it last took the GIL, and where it first did so with a mutex held.
    last_gil_point: int | None = None
    locked_gil_point: int | None = None
    # In an audit: the step's accesses to shared memory.
    accesses: list[Access] = field(default_factory=list)

    @property
    def traits(self) -> type[Action]:
        """Under `exec`, the kind is the name of one of ORT's functions."""
        return TRAITS.get(self.kind, Action)

    @property
    def changed_window(self) -> bool:
        return self.opened or bool(self.trace)


@dataclass
class Transition:
    """The profiler's own opening or ending, inside the call that asked for it."""

    begin: int
    end: int
    thread: int
    step: int


@dataclass
class Window:
    number: int
    instance: int
    session: str
    # Opened by enable_profiling, with the session.
    initial: bool = False
    prefix: str = ""
    # Wall-clock time of the trace's ts 0.
    clock: int = 0
    opening: Transition | None = None
    endings: list[Transition] = field(default_factory=list)
    path: str = ""


@dataclass
class Switch:
    """A preemption that took place."""

    preemption: int
    where: str
    begin: int
    end: int
    site: Site = NO_SITE
    # In a survey: the instructions stepped over, and the controlled frames at the stop, innermost first.
    walk: list[Site] = field(default_factory=list)
    stack: list[Site] = field(default_factory=list)
    # Whether a timeout could have expired, had the thread stood still for longer.
    could_wait: bool = False


@dataclass
class Choice:
    """One that the scheduler made: which thread "runs", "wakes", "times out" or "comes back" from the outside."""

    kind: str
    taken: int
    # Where that thread stood.
    site: Site
    possible: list[int]


@dataclass
class StartedThread:
    """A thread that is not the program's, such as one of a pool, and has run under control. It has one step."""

    thread: int
    tid: int
    begin: int
    # 0 if it outlived the program's threads.
    end: int
    path: int
    sites: list[Site] = field(default_factory=list)


@dataclass
class Acquisition:
    """A lock taken while others were held. Locks are numbered by lifetime, not by address."""

    thread: int
    lock: int
    held: list[int]
    site: Site


@dataclass(frozen=True)
class Frame:
    """All but a stack's first are return addresses."""

    # The library's path.
    library: str
    offset: int


@dataclass
class Stack:
    """One thread at a crash or a hang, innermost frame first."""

    # Its index in the trial, if it is a thread of the program.
    thread: int | None
    has_crashed: bool
    frames: list[Frame]


@dataclass
class Death:
    # "crash" or "hang"
    kind: str
    signal: str
    phase: str
    # Per thread: the steps it finished, and whether it was inside the next one.
    progress: list[tuple[int, bool]]
    deadlock: str = ""
    # The threads that hold what others in the deadlock wait for.
    deadlocked: list[int] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    # The watchdog ended it while it waited for something outside, so it is unknown whether it hung.
    waits_outside: bool = False


@dataclass
class ProviderProfile:
    """What a provider's own profile of a session showed, against the runs that were made on it."""

    session: str
    runs: int = 0
    # The first line that is no whole record, and how the records differ from the runs.
    torn: str = ""
    problem: str = ""
    # Whether it is known how many records a run should leave.
    is_counted: bool = True


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    switches: list[Switch] = field(default_factory=list)
    acquisitions: list[Acquisition] = field(default_factory=list)
    has_all_acquisitions: bool = True
    started: list[StartedThread] = field(default_factory=list)
    # Times that a thread blocked or spun in something unmodelled and was let go.
    control_losses: int = 0
    # Times that a preempted thread, or the end of the trial, stopped waiting for something outside.
    outside_cut_short: int = 0
    # The scheduler's choices: their digest, whether real time had a say in any, and in a survey, the first of them.
    digest: int = 0
    used_real_time: bool = False
    choices: list[Choice] = field(default_factory=list)
    # The signals of a condition variable that found several waiters.
    wake_choices: int = 0
    # Wall clock less monotonic clock; None if the wall clock was set during the trial.
    wall_offset: int | None = None
    # When the actors were let go. Trace events before it belong to set-up.
    begin: int = 0
    memory_record: MemoryRecord | None = None
    # Why an audit could not see everything.
    audit_problem: str = ""
    death: Death | None = None
    stderr: str = ""
    provider_profiles: list[ProviderProfile] = field(default_factory=list)
    # What the user's code did, beyond its calls.
    code: CodeRecord | None = None
    # What a command did under `exec`.
    command: CommandRecord | None = None
