"""How to have more searched. It names what ended the search, and only settings that whoever asked for it has."""

import enum
from dataclasses import dataclass

from ortstress.scenario.schema import Search
from ortstress.search.strategies import CHOICES


class Ending(enum.Enum):
    BUDGET = enum.auto()
    TRIALS = enum.auto()
    # One of a kind that `stop_at` lists, or any in a search with no budget.
    FINDING = enum.auto()
    # No strategy had another trial to make.
    EXHAUSTED = enum.auto()
    # A part of it was lost with a cluster's worker.
    SHARE_LOST = enum.auto()


@dataclass(frozen=True)
class Caller:
    """What a way of starting a run calls its settings. None for one that it does not have."""

    budget: str = "--budget"
    trials: str = "search.trials"
    workers: str | None = "add workers with -j"
    every_strategy: str | None = "Use --strategy auto."


COMMAND = Caller()
CLUSTER = Caller(workers="add Dask workers")
# Its -j runs more models at once, and gives none of them more time.
SWEEP = Caller(workers=None)
_SCENARIO_AUTO = "Set search.strategy to auto."
# Those that start `ortstress run` for a user who never sees its options. pytest's budget overrides any other.
CALLERS = {
    "race": Caller("race's `budget`", "race's `trials`", None, None),
    "race-with-budget": Caller("--ortstress-budget", "race's `trials`", None, None),
    "pytest": Caller("search.budget", workers=None, every_strategy=_SCENARIO_AUTO),
    "pytest-with-budget": Caller("--ortstress-budget", workers=None, every_strategy=_SCENARIO_AUTO),
}


@dataclass(frozen=True)
class Advice:
    caller: Caller
    search: Search
    # None if the search did not come to an end of its own. `unfinished` then says why, if there was a search.
    ending: Ending | None
    unfinished: str = ""

    @property
    def more_time(self) -> str:
        """For what takes a share of the budget, however the search ends."""
        return f"Raise {self.caller.budget}."

    @property
    def more_trials(self) -> str:
        caller = self.caller
        match self.ending:
            case Ending.BUDGET:
                return f"The budget ran out. Raise {', or '.join(filter(None, [caller.budget, caller.workers]))}."
            case Ending.TRIALS:
                return f"The search had used its trials. Raise {caller.trials}."
            case Ending.FINDING:
                return "The search stopped at a finding. Run it again once that is mended."
            case Ending.EXHAUSTED:
                others = caller.every_strategy if self.search.strategy != "auto" else None
                return f"The search ran out of things to try, so more time would not help. {others or ''}".strip()
            case Ending.SHARE_LOST:
                return "A part of the search was lost with a Dask worker. Run it again."
            case None:
                why = f": {self.unfinished.splitlines()[0].rstrip('.')}" if self.unfinished else ""
                return f"The search has not run to its end{why}."

    def more_of(self, *strategies: str) -> str:
        """For what only these strategies do. No amount of time helps a search that has none of them."""
        if self.caller.every_strategy and set(strategies).isdisjoint(CHOICES[self.search.strategy]):
            return f"The strategy `{self.search.strategy}` does not do that. {self.caller.every_strategy}"
        return self.more_trials
