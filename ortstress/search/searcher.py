"""One seeded stream of trials.

What a searcher tries depends only on its own earlier outcomes, so the trials do not depend on how many
workers take turns with the searchers, or on how fast they are.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.trial import Trial
from ortstress.search.costs import cost_of, cost_of_death
from ortstress.search.explored import Explored
from ortstress.search.rounds import Assignment, Plan, Round, Search, rng_for
from ortstress.search.strategies import STRATEGIES

# A turn is a few ordinary trials in a row, since a change of variant may cost a new process.
_TURN = 16
# The planned trials of each strategy that samples: for a small model, shared between its variants, and at the least.
_SAMPLED_TRIALS = 600
_LEAST_SAMPLED_TRIALS = 10
# As Runner.run_some.
RunSome = Callable[[Subject, Sequence[Trial]], list[Outcome]]


class Searcher:
    def __init__(
        self, subjects: Sequence[Subject], number: int, strategy: str, copy: int, successor: str | None
    ) -> None:
        """For one of the subjects. Once its strategy has ended, it goes on with the `successor`, beyond the plan."""
        subject = self.subject = subjects[number]
        self.row = STRATEGIES[strategy]
        self.explored = Explored()
        self.quota = math.inf
        self.trials = 0
        self.spent = 0.0
        # Whether a worker is taking a turn with it. The portfolio's lock guards this.
        self.taken = False
        if self.row.expected_trials is not None:
            self.plan = Plan(self.row.expected_trials, is_certain=False)
        else:
            is_slow = subject.is_large or subject.plan.code is not None or subject.has_lanes
            is_slow |= subject.plan.command is not None and not subject.plan.command.may_fork
            planned = max(_LEAST_SAMPLED_TRIALS, 0 if is_slow else _SAMPLED_TRIALS // len(subjects))
            self.plan = Plan(0 if copy else planned, is_certain=True)
        self._successor = successor
        rng = rng_for(subject.variant.scenario.seed, subject.variant.label, strategy, copy)
        self._assignment = Assignment(subject, rng, self.explored, self.plan, subjects[:number])
        self._waiting: deque[Trial] = deque()
        self._begin(strategy)

    def _begin(self, strategy: str | None) -> None:
        self.strategy = strategy or ""
        self._search: Search | Round | None = STRATEGIES[strategy].search(self._assignment) if strategy else None

    @property
    def has_more_to_try(self) -> bool:
        return self._search is not None

    @property
    def has_work(self) -> bool:
        return self.has_more_to_try and self.trials < self.quota

    @property
    def is_directed(self) -> bool:
        return self.row.expected_trials is not None and self.plan.trials_left > 0

    @property
    def lacks_overlap(self) -> bool:
        """A verdict needs calls that overlapped, however short the budget. One trial of free threads gives that."""
        has_budget = self.subject.variant.scenario.search.budget is not None
        return self.strategy == "stress" and self.subject.is_large and has_budget and not self.trials

    @property
    def is_opening(self) -> bool:
        return self.plan.trials_left > 0 and self.trials < self.row.opening

    def turn(self, run_some: RunSome) -> Iterator[tuple[str, Outcome]]:
        strategy, is_planned = self.strategy, self.plan.trials_left > 0
        # Early turns are short, so that every strategy soon has had one.
        left = min(_TURN, 1 + self.spent / 4)
        while left > 0 and self.strategy == strategy and (batch := self._next_batch(left)):
            for outcome in run_some(self.subject, batch):
                self._waiting.popleft()
                self.trials += 1
                death = cost_of_death(outcome.history.death)
                cost = cost_of(self.subject, outcome.trial) + death
                left, self.spent = left - cost, self.spent + cost
                self.plan.count(1 + round(death))
                # At once, so that what the strategy has explored includes a run's last trial.
                if not self._waiting:
                    self._ask_strategy(outcome)
                yield strategy, outcome
            if is_planned and not self.plan.trials_left:
                return

    def _ask_strategy(self, outcome: Outcome | None) -> None:
        assert self._search is not None
        try:
            given = next(self._search) if outcome is None else self._search.send(outcome)
            self._waiting += given if isinstance(given, list) else [given]
        except StopIteration:
            self.plan.expect(0)
            self._begin(self._successor)
            self._successor = None

    def _next_batch(self, allowance: float) -> list[Trial]:
        """Empty when its quota is reached, or when its strategy had no trial to make."""
        if not self._waiting and self.has_work:
            self._ask_strategy(None)
        most = min(self.quota - self.trials, self.plan.trials_left or math.inf)
        batch: list[Trial] = []
        for trial in self._waiting:
            if allowance <= 0 or len(batch) >= most:
                break
            batch.append(trial)
            allowance -= cost_of(self.subject, trial)
        return batch
