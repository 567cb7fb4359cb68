"""The scenario format. These declarations drive reading, error messages and writing."""

from typing import Annotated, Literal, NewType

from msgspec import Meta, Struct, field

from ortstress.model.steps import Action
from ortstress.model.steps import LogLevel as LogLevel
from ortstress.model.steps import Seconds as Seconds
from ortstress.scenario import limits

Count = Annotated[int, Meta(ge=1)]
Size = Annotated[int, Meta(ge=0)]
PoolSize = Annotated[int, Meta(ge=0, le=limits.POOL_THREADS)]
Amount = Annotated[float, Meta(ge=0)]
Strategy = Literal["auto", "stress", "explore", "audit"]
Kind = Literal[
    "crash",
    "hang",
    "run_error",
    "wrong_output",
    "trace_invalid",
    "trace_incomplete",
    "trace_lost",
    "protocol",
    "lock_order",
    "leak",
    "threshold",
    "assertion",
    "misuse",
    "exit_status",
]


class Section(Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class Options(Section, frozen=True):
    enable_profiling: bool | None = None
    profile_file_prefix: str | None = None
    intra_op_num_threads: PoolSize | None = None
    inter_op_num_threads: PoolSize | None = None
    execution_mode: Literal["ORT_SEQUENTIAL", "ORT_PARALLEL"] | None = None
    execution_order: Literal["DEFAULT", "PRIORITY_BASED", "MEMORY_EFFICIENT"] | None = None
    graph_optimization_level: (
        Literal[
            "ORT_DISABLE_ALL",
            "ORT_ENABLE_BASIC",
            "ORT_ENABLE_EXTENDED",
            "ORT_ENABLE_LAYOUT",
            "ORT_ENABLE_ALL",
        ]
        | None
    ) = None
    enable_cpu_mem_arena: bool | None = None
    enable_mem_pattern: bool | None = None
    enable_mem_reuse: bool | None = None
    use_deterministic_compute: bool | None = None
    log_severity_level: Annotated[int, Meta(ge=-1, le=4)] | None = None
    log_verbosity_level: Size | None = None
    logid: str | None = None


class Input(Section, frozen=True):
    low: float | None = None
    high: float | None = None
    value: str | None = None
    choices: list[str] = []
    file: str | None = None
    shape: list[Size] | None = None


class SizeRange(Section, frozen=True, kw_only=True):
    """Both ends are included."""

    low: Size = 1
    high: Size


class Tolerance(Section, frozen=True):
    rtol: Amount | None = None
    atol: Amount | None = None


class Graph(Section, frozen=True):
    capture: bool = True
    device_lock: bool | None = None
    racing_captures: bool = False
    shared_session: bool = False


class Session(Section, frozen=True):
    model: str
    provider: str = "cpu"
    provider_options: dict[str, str] = {}
    options: Options = Options()
    config: dict[str, str] = {}
    guard: Literal["none", "double_checked", "drain"] | None = None
    samples: list[str] = []
    dims: dict[str, list[Size] | SizeRange] = {}
    inputs: dict[str, Input] = {}
    # By input: the output that feeds it. An empty one says that nothing is to be carried.
    carry: dict[str, str] | None = None
    ignore_outputs: list[str] = []
    custom_ops: list[str] = []
    tolerance: Tolerance = Tolerance()
    graph: Graph = Graph()


class Code(Section, frozen=True):
    file: str | None = None
    module: str | None = None
    setup: str | None = None
    app: str | None = None
    check: str | None = None
    control: list[str] = []
    # The working directory, and more folders to import from.
    folder: str = "."
    path: list[str] = []
    tolerance: Tolerance = Tolerance()
    ignore: list[str] = []


# One key, the kind of step, with its settings.
Step = NewType("Step", dict[str, Action])


class Actor(Section, frozen=True):
    steps: Annotated[list[Step], Meta(min_length=1)]
    session: list[str] = []
    threads: Annotated[int, Meta(ge=1, le=limits.THREADS)] = 1
    repeat: Annotated[int, Meta(ge=1, le=limits.STEPS)] = 1

    @property
    def actions(self) -> list[Action]:
        return [action for step in self.steps for action in step.values()]


class Known(Section, frozen=True):
    kind: Kind | None = None
    match: str = ""
    when: dict[str, list[str]] = {}


# A search with no budget runs until its plan is done, but no longer than this.
LONGEST_SEARCH = Seconds(1200.0)
# What takes a share of the budget, such as a look at memory, takes a share of this where there is none.
_USUAL_BUDGET = Seconds(20.0)


class Search(Section, frozen=True):
    strategy: Strategy = "auto"
    budget: Seconds | None = None
    trials: Count | None = None
    preemptions: Annotated[int, Meta(ge=0, le=limits.PREEMPTIONS)] = 2
    stop_at: list[Kind] = []
    focus: Literal["all", "nodes"] = "all"

    @property
    def ends_with_plan(self) -> bool:
        return self.budget is None and self.trials is None

    @property
    def most_seconds(self) -> float:
        return self.budget or LONGEST_SEARCH

    @property
    def usual_seconds(self) -> float:
        return self.budget or _USUAL_BUDGET


class Thresholds(Section, frozen=True):
    p50: Seconds | None = None
    p95: Seconds | None = None
    p99: Seconds | None = None
    p999: Seconds | None = field(default=None, name="p99.9")
    max: Seconds | None = None
    min_throughput: Amount | None = None
    max_memory_growth_mb: Amount | None = None


class Load(Section, frozen=True):
    duration: Seconds
    rate: Annotated[float, Meta(gt=0, le=1e7)] | None = None
    window: Seconds | None = None
    thresholds: Thresholds = Thresholds()


class Profiling(Section, frozen=True):
    enabled: bool | None = None
    auto_enable_in_debug: bool | None = None
    sampling_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    reservoir_size: Count | None = None
    max_operations: Count | None = None
    track_allocations: bool | None = None
    measure_memory: bool | None = None
    track_call_hierarchy: bool | None = None
    trace_execution: bool | None = None
    detailed_timing: bool | None = None
    custom_tags: dict[str, str] | None = None


class GlobalPool(Section, frozen=True):
    intra: PoolSize = 0
    inter: PoolSize = 1


class Logging(Section, frozen=True):
    level: LogLevel = "warning"
    callback: bool = False


class Scenario(Section, frozen=True, kw_only=True):
    """One variant: the matrix has been applied."""

    sessions: dict[str, Session] = {}
    code: Code | None = None
    actors: Annotated[dict[str, Actor], Meta(min_length=1)]
    name: str = ""
    seed: int = 0
    api: Literal["python", "c"] = "python"
    library: str | None = None
    global_thread_pool: GlobalPool | None = None
    shared_allocator: bool = False
    logging: Logging = Logging()
    known: list[Known] = []
    search: Search = Search()
    load: Load | None = None
    profiling: Profiling = Profiling()

    @property
    def has_only_code(self) -> bool:
        """Then all its trials are forks of a template, and it needs no other worker."""
        return self.code is not None and not self.sessions and self.load is None
