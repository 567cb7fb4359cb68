"""The contents of report.json. Fields may be added, with a default; none may go or change meaning."""

from typing import Any

from msgspec import Struct, field

from ortstress.model.code import Shared
from ortstress.model.coverage import SessionRecord
from ortstress.model.plan import Build

FORMAT = 1
# Marks the failing row of an interleaving.
FAILS = "✗"


class Rate(Struct):
    hits: int = 0
    tries: int = 0

    def __str__(self) -> str:
        return f"{self.hits} of {self.tries}"


class Sighting(Struct):
    """A finding in one variant of the matrix."""

    variant: str
    count: int = 0
    case: str | None = None
    replay: Rate = field(default_factory=Rate)


class Interleaving(Struct):
    """The failing trial with one column per thread. Each row has text in one column."""

    threads: list[str] = []
    rows: list[tuple[int, str]] = []


class NamedStack(Struct):
    # As in "callers[0], where it was preempted".
    title: str
    # Innermost first.
    frames: list[str] = []


class Finding(Struct):
    kind: str
    message: str
    known: bool = False
    count: int = 0
    first_trial: int = 0
    first_seconds: float = 0.0
    case: str | None = None
    replay: Rate = field(default_factory=Rate)
    command: str = ""
    strategy: str = ""
    # "instructions" or "steps" for a schedule, "none" for free-running threads.
    control: str = "none"
    threads: int = 0
    steps: int = 0
    preemptions: int = 0
    # Of "overlap", "started_thread", "pool" and "profiler". None if the controls were not run.
    needs: list[str] | None = None
    undetermined: list[str] = []
    contract: str = ""
    contract_reason: str = ""
    repro: str = ""
    notes: list[str] = []
    variants: list[Sighting] = []
    interleaving: Interleaving = field(default_factory=Interleaving)
    stderr: str = ""
    # Where in the model, and in which native function, the fault lies. Empty if that is not known.
    node: str = ""
    op_type: str = ""
    function: str = ""
    # The binary has no symbol there, so `function` was inferred.
    function_is_guess: bool = False
    stacks: list[NamedStack] = []
    # For a crash: the innermost function of the thread that crashed. One that was inferred ends in "(guess)".
    crashed_in: str = ""
    # For a race in the user's Python: what it is about.
    shared: Shared | None = None
    # The case holds a stand-in for the private model.
    disguised: bool = False
    # Session options that each make it go away when they are off. None if that was not tried.
    stopped_by: list[str] | None = None
    # What of the user's the case holds, and what it only refers to.
    holds: list[str] = []
    left_out: list[str] = []


class Gap(Struct, frozen=True):
    """Something that a run did not show, and that a pass therefore does not vouch for."""

    kind: str
    # What was left out, then how to close the gap.
    message: str
    # The variants that have it. Empty if the scenario has no matrix.
    variants: tuple[str, ...] = ()


class Lead(Struct):
    """A write to shared memory with no lock held, which did no harm. Neither a finding nor a gap."""

    where: str
    step: str
    # As model/audit.py has it: "heap", "global" and so on.
    memory: str
    node: str = ""
    op_type: str = ""
    raced: bool = False
    # Empty if the binary has no name for it. One that was inferred ends in "(guess)".
    function: str = ""


class VariantResult(Struct):
    label: str
    trials: int = 0
    controlled_trials: int = 0
    runs: int = 0
    overlapped_calls: int = 0
    cut_off_runs: int = 0
    traces: int = 0
    # Counted in traces: model_run events with no node.
    proven_replays: int = 0
    not_compared: list[str] = []
    # By session: its provider, and the options and config entries that the scenario sets.
    settings: dict[str, str] = {}
    # Under `exec`: the most threads of the program that one trial scheduled.
    most_threads: int = 0


class SharedWrites(Struct):
    """Counts of instructions that wrote to memory which another thread could reach."""

    seen: int = 0
    raced: int = 0
    unlocked: int = 0


class Coverage(Struct):
    trials_by_strategy: dict[str, int] = {}
    distinct_paths: int = 0
    # These two are 0 except in the reports of earlier releases.
    boundaries_seen: int = 0
    boundaries_resolved: int = 0
    # Controlled trials in which a thread had to be let go.
    trials_with_lapses: int = 0
    # These add up the different models. A model that several sessions or variants share counts once.
    distinct_inputs: int = 0
    outputs_compared: int = 0
    outputs: int = 0
    nodes_run: int = 0
    nodes: int = 0
    pool_used: bool = False
    shared_writes: SharedWrites = field(default_factory=SharedWrites)
    shared_writes_by_library: dict[str, SharedWrites] = {}


class Extent(Struct):
    """How far the search went."""

    # Whether it ran every schedule that has up to `preemptions`. If not, it ran a sample that went so deep.
    complete: bool = False
    schedules: int = 0
    preemptions: int = 0
    # What a complete search took for granted, or why the search of the user's code is not complete.
    assumes: list[str] = []
    reason: str = ""
    # An estimate of how much longer it would have taken to finish its plan.
    seconds_left: float = 0.0


class Sample(Struct):
    seconds: float
    runs_per_second: float
    p50_ms: float
    p99_ms: float
    memory_mb: float


class StreamResult(Struct):
    variant: str
    lane: str
    replays: int
    uncaptured_runs: int
    captured_ms: dict[str, float]
    uncaptured_ms: dict[str, float]
    # Uncaptured over captured.
    ratio: dict[str, float]


class LoadResult(Struct):
    variant: str
    rate: float | None
    seconds: float = 0.0
    runs: int = 0
    throughput: float = 0.0
    missed: int = 0
    latency_ms: dict[str, float] = {}
    # None if there were too few measurements.
    memory_growth_mb: float | None = None
    windows: int = 0
    events: int = 0
    runs_in_windows: int = 0
    samples: list[Sample] = []
    streams: list[StreamResult] = []


class MemoryUse(Struct):
    """A worker's memory in one variant."""

    variant: str
    peak_mb: float
    # What stayed once the calls had ended.
    idle_mb: float
    # "same calls", "new shapes", "new sessions" or "load".
    look: str = "same calls"
    calls: int = 0
    kept_bytes_per_call: float = 0.0


class ModelResult(Struct):
    """One row of a sweep."""

    name: str
    verdict: str
    reason: str = ""
    trials: int = 0
    seconds: float = 0.0
    # The kinds of its findings, and of its gaps.
    findings: list[str] = []
    gaps: list[str] = []
    # The folder of its own report, from the sweep's.
    report: str | None = None


class KernelCoverage(Struct):
    """The operators of the ORT under test that a sweep of the corpus ran, and why it missed each of the rest."""

    reached: list[str] = []
    missed: dict[str, str] = {}


class Report(Struct, kw_only=True):
    format: int = FORMAT
    verdict: str = "inconclusive"
    reason: str = ""
    name: str = ""
    seed: int = 0
    trials: int = 0
    runs: int = 0
    seconds: float = 0.0
    runs_per_second: float = 0.0
    # Of `seconds`, the part before shrinking and explaining.
    search_seconds: float = 0.0
    overlapped_calls: int = 0
    interrupted: bool = False
    # It needs something that this machine or this ORT build lacks.
    unavailable: bool = False
    strict: bool = False
    fail_on_gaps: bool = False
    ort: Build | None = None
    findings: list[Finding] = []
    variants: list[VariantResult] = []
    search: Extent = field(default_factory=Extent)
    coverage: Coverage = field(default_factory=Coverage)
    loads: list[LoadResult] = []
    streams: list[StreamResult] = []
    statistics: dict[str, Any] | None = None
    notes: list[str] = []
    gaps: list[Gap] = []
    leads: list[Lead] = []
    memory: list[MemoryUse] = []
    models: list[ModelResult] = []
    kernels: KernelCoverage | None = None
    comparison: dict[str, Any] | None = None
    # What was tested, where, and when the first trial began.
    sessions: list[SessionRecord] = []
    machine: dict[str, str] = {}
    started: str = ""

    def fails(self, finding: Finding) -> bool:
        return self.strict or not finding.known

    @property
    def exit_status(self) -> int:
        if self.verdict == "pass" and self.gaps and self.fail_on_gaps:
            return 3
        return {"pass": 0, "fail": 1}.get(self.verdict, 3)
