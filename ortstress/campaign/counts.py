"""How much a run has tried. Plain data, so that a cluster's tasks can send theirs."""

import msgspec
from msgspec import Struct, field

from ortstress.checks.causes import essence
from ortstress.checks.evidence import GaveUp
from ortstress.engine.memory import memory_use
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import MemoryUse, VariantResult
from ortstress.model.sites import STEP_ENTRY
from ortstress.model.steps import Idle
from ortstress.search.explored import Explored

_MOST_DRAWN_PREEMPTIONS = 4
_SUMMED = ("trials", "controlled_trials", "runs", "overlapped_calls", "cut_off_runs", "traces", "proven_replays")


class Counts(Struct):
    # By the variant's label.
    variants: dict[str, VariantResult] = {}
    trials_by_strategy: dict[str, int] = {}
    # A digest of each different way that a controlled trial took through the code.
    paths: set[int] = set()
    # By the variant's label: the controlled trials in which a blocked thread had to be let go.
    trials_with_lapses: dict[str, int] = {}
    # The variants in which a schedule has had ORT's own threads in hand.
    with_pool_control: set[str] = set()
    # The variants in which threads have been preempted around a jump of time.
    with_time_jumps: set[str] = set()
    # By the variant's label, then by the reason less its figures: the first time that a check gave up for it.
    gave_up: dict[str, dict[str, GaveUp]] = {}
    # By the variant's label, then by what was varied: the latest measurement.
    memory: dict[str, dict[str, MemoryUse]] = {}
    # In one trial that was not a lockstep, or a race of many writes at once.
    most_preemptions: int = 0
    explored: Explored = field(default_factory=Explored)

    def of(self, label: str) -> VariantResult:
        if label not in self.variants:
            self.variants[label] = VariantResult(label)
        return self.variants[label]

    @property
    def trials(self) -> int:
        return sum(self.trials_by_strategy.values())

    def total(self, figure: str) -> int:
        return sum(getattr(result, figure) for result in self.variants.values())

    def add(self, outcome: Outcome, strategy: str, proven_replays: int = 0) -> None:
        label, history = outcome.subject.variant.label, outcome.history
        result = self.of(label)
        result.trials += 1
        result.runs += outcome.runs
        if outcome.load is None:  # which has counted them already
            result.runs += sum(call.traits.calls_code for call in history.calls)
        result.overlapped_calls += outcome.overlapped
        if history.command is not None:
            result.most_threads = max(result.most_threads, history.command.threads)
        result.cut_off_runs += outcome.cut_off
        result.traces += len(outcome.traces)
        result.proven_replays += proven_replays
        self.trials_by_strategy[strategy] = self.trials_by_strategy.get(strategy, 0) + 1
        if outcome.trial.schedule is not None:
            result.controlled_trials += 1
            self.paths.add(hash(tuple(call.path for call in history.calls)))
            preemptions = sum(switch.site != STEP_ENTRY for switch in history.switches)
            if preemptions <= _MOST_DRAWN_PREEMPTIONS:
                self.most_preemptions = max(self.most_preemptions, preemptions)
            if outcome.trial.is_forked:
                self.with_pool_control.add(label)
            if history.switches and outcome.trial.actions(Idle):
                self.with_time_jumps.add(label)
            if history.control_losses:
                self.trials_with_lapses[label] = self.trials_with_lapses.get(label, 0) + 1
        for each in outcome.gave_up:
            self.gave_up.setdefault(label, {}).setdefault(each.cause or essence(each.message), each)
        if (use := memory_use(outcome)) is not None:
            self.memory.setdefault(label, {})[use.look] = use

    def merge(self, other: "Counts") -> None:
        for label, more in other.variants.items():
            sums = {figure: getattr(self.of(label), figure) + getattr(more, figure) for figure in _SUMMED}
            self.variants[label] = msgspec.structs.replace(self.of(label), **sums)
        for strategy, trials in other.trials_by_strategy.items():
            self.trials_by_strategy[strategy] = self.trials_by_strategy.get(strategy, 0) + trials
        self.paths |= other.paths
        self.most_preemptions = max(self.most_preemptions, other.most_preemptions)
        self.with_pool_control |= other.with_pool_control
        self.with_time_jumps |= other.with_time_jumps
        for label, trials in other.trials_with_lapses.items():
            self.trials_with_lapses[label] = self.trials_with_lapses.get(label, 0) + trials
        for label, by_reason in other.gave_up.items():
            self.gave_up[label] = by_reason | self.gave_up.get(label, {})
        for label, by_look in other.memory.items():
            self.memory.setdefault(label, {}).update(by_look)
        self.explored.add(other.explored)
