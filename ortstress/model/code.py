"""The user's own Python: what a worker needs to run it, and what it reports of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ortstress.model.moves import Moves
from ortstress.model.sites import Site
from ortstress.model.trial import Position, Step, Thread


@dataclass(frozen=True)
class FoundPackages:
    """Those that are controlled without being named."""

    # Their lines change state that the calls share. Their native libraries are left alone.
    lines: tuple[str, ...] = ()
    # They hold a session, or the calls share a native object of theirs.
    whole: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return sorted({*self.lines, *self.whole})


@dataclass(frozen=True)
class CodePlan:
    # The name under which it is imported, and its file if the scenario gave one.
    module: str
    file: str | None
    # The working directory.
    folder: str
    # The front of sys.path. A module that is found here is the user's own.
    roots: tuple[str, ...]
    # The `call` steps of the whole scenario. A trial may have fewer.
    program: tuple[Thread, ...]
    setup: str | None = None
    # In place of `setup`: an ASGI or a WSGI app, or a function that returns one.
    app: str | None = None
    check: str | None = None
    control: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    # The names of keys and attributes that are not compared.
    ignore: tuple[str, ...] = ()
    # These come from the inventory.
    libraries: tuple[str, ...] = ()
    ort_users: tuple[str, ...] = ()
    found_packages: FoundPackages | None = None
    # False once the code has died in one. Then the worker loads nothing for it.
    has_dry_runs: bool = True
    # `check` holds only before the sleeps of background work have ended.
    checks_before_sleeps: bool = False
    calls_can_repeat: bool = False
    # The gaps that it has reported, which no trial need report again.
    known_gaps: tuple[str, ...] = ()


def every_call(program: Sequence[Thread]) -> list[tuple[int, Step]]:
    """The whole program, with its threads taking turns, as often as it takes to use every argument."""
    steps = [(number, index, step) for index, each in enumerate(program) for number, step in enumerate(each.steps)]
    steps.sort(key=lambda placed: placed[:2])
    return [
        (index, replace(step, input=(index + number + turn) % step.action.own_inputs))
        for turn in range(max(step.action.own_inputs for _, _, step in steps))
        for number, index, step in steps
    ]


def call_text(function: str, argument: str) -> str:
    """A request reads as a call already, and so does a lambda, which `race` names by its body."""
    return f"{function}({argument})" if function.replace(".", "_").isidentifier() else function + argument


@dataclass
class Inventory:
    """What serial runs showed of the code. A trial without steps asks for it."""

    # Its own modules, the models that it loaded, and the other files that it read.
    sources: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    data_files: list[str] = field(default_factory=list)
    # Native libraries to control.
    libraries: list[str] = field(default_factory=list)
    # Others that call ORT's C API, and the copies of ORT that they call. They are controlled once they are loaded.
    ort_users: list[str] = field(default_factory=list)
    # By module number: the path of each library that came under control as it was loaded.
    loaded: dict[int, str] = field(default_factory=dict)
    # So that the supervisor can name a site after the worker has died.
    site_names: list[str] = field(default_factory=list)
    # Those in `control` that were never found.
    missing_packages: list[str] = field(default_factory=list)
    found_packages: FoundPackages = FoundPackages()
    checks_before_sleeps: bool = False
    # "crash" or "hang", if they ended so. A worker begins with such a run, so there is nothing to search.
    died_of: str = ""
    has_gil: bool = True
    # Whether any session that it created has threads of its own.
    has_pool: bool = False
    starts_programs: bool = False
    # The started threads that are left in a timed wait after the calls.
    pending_timeouts: int = 0
    reads_clock: bool = False
    draws_random: bool = False
    # The functions that wait with a timeout for a started thread, and so may leave a job behind.
    functions_with_deadlines: list[str] = field(default_factory=list)
    # The size of all the models that it loads.
    model_bytes: int = 0
    # Whether its calls all return when each is made a second time.
    calls_can_repeat: bool = False
    setup_seconds: float = 0.0
    call_seconds: float = 0.0
    # On the clock that the code saw. A load really waits that long.
    waited_seconds: float = 0.0
    # Kind and message.
    gaps: list[tuple[str, str]] = field(default_factory=list)

    @property
    def depends_on_time(self) -> bool:
        return self.reads_clock or self.pending_timeouts > 0


@dataclass
class Stop:
    """A place at which a survey saw that a thread could be preempted."""

    thread: int
    step: int
    site: Site
    nth: int
    # One of the three below. Lower is more promising.
    rank: int
    # What the thread is about to touch of the state that one thread writes and another uses, by name.
    # True for what it writes.
    ahead: dict[str, bool] = field(default_factory=dict)
    is_on_loop: bool = False

    def conflicts_with(self, other: "Stop") -> bool:
        return any(writes or other.ahead[name] for name, writes in self.ahead.items() if name in other.ahead)

    @property
    def position(self) -> Position:
        return Position(self.site, self.nth)


# Beside state that one thread writes and another uses; beside a mutable object that both use; anywhere else.
CONFLICT, SHARED, PRIVATE = range(3)


@dataclass
class Detour:
    """For a preemption where the GIL is never given up: the nearest places on both sides where it is."""

    preemption: int
    instead: list[tuple[Site, int]] = field(default_factory=list)


@dataclass
class Awaits:
    """How often the task of one call was suspended, and whether it would have noticed that its client has left."""

    thread: int
    step: int
    count: int
    listens: bool


@dataclass
class Failure:
    """One that belongs to no single result: a failed `check`, a deadlock, a started thread that raised."""

    kind: str
    cause: str
    message: str
    thread: int | None = None
    step: int | None = None


@dataclass
class SharedAccess:
    file: str
    line: int
    writes: bool


@dataclass
class Shared:
    """What a race is about, as the code spells it, and the two accesses that collided. A write comes first."""

    name: str
    accesses: list[SharedAccess]

    def verb(self, access: SharedAccess) -> str:
        """Where neither is seen to write, both call methods of an object whose inside is hidden."""
        return "written" if access.writes else "read" if any(each.writes for each in self.accesses) else "used"

    def __str__(self) -> str:
        return f"{self.name}: {', '.join(f'{self.verb(each)} at {each.file}:{each.line}' for each in self.accesses)}"


# Follows the source of those two lines in a trail.
CONTESTED = "◀"


@dataclass
class CodeRecord:
    failures: list[Failure] = field(default_factory=list)
    # What could not be judged, and why.
    gaps: list[str] = field(default_factory=list)
    # A failed trial under control: when each source line ran, on which thread, and its text.
    trail: list[tuple[int, int, str]] = field(default_factory=list)
    # Only if the trial logs accesses.
    shared: Shared | None = None
    # The key or attribute in which alone a wrong result differs, if there is one.
    differing_field: str = ""
    # The tracebacks of what was raised in a failed trial.
    tracebacks: str = ""
    awaits: list[Awaits] = field(default_factory=list)
    # By number, for those beyond the program's that have a name.
    thread_names: dict[int, str] = field(default_factory=dict)
    # Surveys only.
    stops: list[Stop] = field(default_factory=list)
    detours: list[Detour] = field(default_factory=list)
    moves: Moves | None = None
    inventory: Inventory | None = None
