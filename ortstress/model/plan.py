"""A plan: one variant of a scenario, resolved down to what a worker needs."""

from dataclasses import dataclass, field
from typing import Any

from ortstress.model.code import CodePlan
from ortstress.model.command import CommandPlan
from ortstress.model.providers import CPU, Provider, provider_of

LOG_LEVELS = ("verbose", "info", "warning", "error", "fatal")
LARGE_MODEL_BYTES = 2 << 20
# A session of more nodes than this takes far longer to create than to run.
MANY_NODES = 100
SERIAL_OPTIONS = {"intra_op_num_threads": 1, "inter_op_num_threads": 1, "execution_mode": "ORT_SEQUENTIAL"}


@dataclass(frozen=True)
class ProcessPlan:
    """What ORT fixes once per process. Plans that differ here cannot share a worker."""

    api: str = "python"
    library: str | None = None
    global_pool: tuple[int, int] | None = None
    shared_allocator: bool = False
    log_level: int = 2
    log_callback: bool = False
    custom_ops: tuple[str, ...] = ()
    # Which of the user's code it has loaded. Not in `binaries`.
    code: str = ""

    @property
    def binaries(self) -> "ProcessPlan":
        """The part that decides what a process loads. Workers that agree on it share a parent."""
        return ProcessPlan(self.api, self.library, custom_ops=self.custom_ops)


@dataclass(frozen=True)
class GraphPlan:
    capture: bool = True
    device_lock: bool = False
    racing_captures: bool = False
    shared_session: bool = False


@dataclass(frozen=True)
class DimRange:
    """A dimension that may take any size from `low` to `high`, both included."""

    name: str
    low: int
    high: int
    # By input: the axes that have this size.
    axes: dict[str, list[int]]


@dataclass(frozen=True)
class StreamPlan:
    # By input: the output of the thread's last run that feeds it.
    carry: dict[str, str] = field(default_factory=dict)
    # The numbers of the inputs that are the next run after the input before them. Any other begins a stream.
    continuing: tuple[int, ...] = ()
    # Whether serial runs give the carried outputs to the bit, so that no difference in them is rounding or chance.
    state_repeats: bool = False


@dataclass(frozen=True)
class SessionPlan:
    name: str
    model: str
    # Holds inputs-N.npz, the reference-N.npz of each, and any pooled-N-*.npz: answers that a pool rounds otherwise.
    folder: str
    input_count: int
    # ONNX element types. That of a sequence or a map is its values'.
    input_types: dict[str, int]
    # 0 for all but plain tensors.
    output_types: dict[str, int]
    # ORT's name for it, or a plugin's package, or the path of a plugin's library.
    provider: str = CPU
    provider_options: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    config: dict[str, str] = field(default_factory=dict)
    guard: str = "none"
    custom_ops: tuple[str, ...] = ()
    # Outputs whose values are not compared. Their type, rank and finiteness are, unless they are also unchecked.
    uncompared: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    large: bool = False
    # Creating it costs far more than a trial, so trials that leave it as they found it share one.
    is_expensive: bool = False
    graph: GraphPlan | None = None
    ranges: tuple[DimRange, ...] = ()
    streams: StreamPlan = field(default_factory=StreamPlan)
    # The folder in which the supervisor finds the provider's package, for an interpreter that lacks it.
    plugin_home: str = ""
    # For a provider that takes no open dimension: the one size of each.
    fixed_dims: dict[str, int] = field(default_factory=dict)
    # Why its provider's own profile cannot be judged: what was wrong with it even after one serial run.
    serial_profile_problem: str = ""

    @property
    def provider_profiles(self) -> bool:
        level = self.provider_options.get("profiling_level", "").lower()
        return self.traits.has_own_profile and level in ("basic", "detailed")

    @property
    def traits(self) -> Provider:
        return provider_of(self.provider)

    @property
    def profiles_from_start(self) -> bool:
        return bool(self.options.get("enable_profiling"))

    @property
    def parallel(self) -> bool:
        return self.options.get("execution_mode") == "ORT_PARALLEL"


@dataclass(frozen=True)
class Plan:
    process: ProcessPlan
    sessions: dict[str, SessionPlan]
    # The slowest serial run: it scales the patience of the scheduler and the watchdog.
    run_seconds: float = 0.0
    code: CodePlan | None = None
    command: CommandPlan | None = None

    @property
    def providers(self) -> list[Provider]:
        return [session.traits for session in self.sessions.values()]

    @property
    def controls_a_provider(self) -> bool:
        return any(provider.is_controlled_as_loaded for provider in self.providers)

    @property
    def has_other_kernels(self) -> bool:
        """Whether native code that is not ORT's, and is controlled, computes any node."""
        return bool(self.process.custom_ops) or self.controls_a_provider

    @property
    def uses_pool(self) -> bool:
        """Whether ORT runs work on threads of its own."""
        if self.process.global_pool:
            return max(self.process.global_pool) != 1 or min(self.process.global_pool) == 0
        return any(
            session.options.get("intra_op_num_threads", 0) != 1 or session.parallel
            for session in self.sessions.values()
        )


@dataclass(frozen=True)
class Build:
    """The ORT under test, as a worker found it."""

    version: str
    library: str
    # Covers everything that a schedule's positions point into.
    identity: str
    info: str
    providers: tuple[str, ...]
    python: str
    # "instructions", or else "steps" or, under `exec`, "calls", with the reason in `control_note`.
    control: str
    control_note: str = ""
    # The file names of the controlled libraries: first those that sites count from 1, then those known by build id.
    modules: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    # Its processor may show one thread another's writes out of order, which no schedule does.
    orders_memory_weakly: bool = False
