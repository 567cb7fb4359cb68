"""One seeded stream of trials.

What a searcher tries depends only on its own earlier outcomes, so the trials do not depend on how many
workers take turns with the searchers.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.trial import Trial
from ortstress.search.costs import cost_of, cost_of_death
from ortstress.search.explored import Explored
from ortstress.search.rounds import Assignment, Round, Search, rng_for
from ortstress.search.strategies import STRATEGIES

# A turn is a few ordinary trials in a row, since a change of variant may cost a new process.
_TURN = 16
# What a strategy that goes first is charged for its trials, until its search ends.
_FAVOUR = 0.1
# With many variants, what is overdue must not take all the rest of the budget either.
_LATEST_DUE = 0.85
# The share of the budget by which every variant must have had a trial of free threads.
_OVERLAP_DUE = 0.5
# As Runner.run_some.
RunSome = Callable[[Subject, Sequence[Trial]], list[Outcome]]


class Searcher:
    def __init__(
        self, subject: Subject, earlier: Sequence[Subject], strategy: str, part: int, copy: int, hands_over: bool
    ) -> None:
        self.subject = subject
        self.explored = Explored()
        self.weight = STRATEGIES[strategy].weight
        self.quota = float("inf")
        self.trials = 0
        self.spent = 0.0
        # Whether a worker is taking a turn with it. The portfolio's lock guards this.
        self.taken = False
        self._first = strategy
        self._hands_over = hands_over
        self._is_copy = copy > 0
        rng = rng_for(subject.variant.scenario.seed, subject.variant.label, strategy, part, copy)
        self._assignment = Assignment(subject, rng, self.explored, part, STRATEGIES[strategy].parts, earlier)
        self._waiting: deque[Trial] = deque()
        self._begin(strategy)

    def _begin(self, strategy: str | None) -> None:
        while strategy is not None and self._is_copy and STRATEGIES[strategy].is_exhaustive:
            strategy = STRATEGIES[strategy].then if self._hands_over else None
        self._search: Search | Round | None = None
        self.strategy = strategy or ""
        if strategy is not None:
            self._search = STRATEGIES[strategy].search(self._assignment)

    @property
    def has_more_to_try(self) -> bool:
        return self._search is not None

    @property
    def has_work(self) -> bool:
        return self.has_more_to_try and self.trials < self.quota

    @property
    def first_trials(self) -> int:
        """How many trials it makes before the others' turns begin."""
        row = STRATEGIES[self._first]
        return row.goes_first if self.strategy == self._first and row.is_cheap_for(self.subject) else 0

    @property
    def goes_first(self) -> bool:
        return self.has_work and self.trials < self.first_trials

    def lacks_overlap(self, seconds: float) -> bool:
        """A verdict needs calls that overlapped in each variant, however slow the trials before this one are."""
        if not (self.has_work and STRATEGIES[self._first].shows_overlap and self.trials == 0):
            return False
        return seconds >= _OVERLAP_DUE * self.subject.variant.scenario.search.budget

    def is_overdue(self, seconds: float) -> bool:
        gone = seconds / self.subject.variant.scenario.search.budget
        return self.has_work and STRATEGIES[self.strategy].due <= gone < _LATEST_DUE

    def turn(self, run_some: RunSome, must_end: Callable[[], bool]) -> Iterator[tuple[str, Outcome]]:
        left, strategy, is_favoured = float(_TURN), self.strategy, self.first_trials > 0
        is_opening = self.lacks_overlap(math.inf)
        while left > 0 and self.strategy == strategy and (batch := self._next_batch(left)):
            for outcome in run_some(self.subject, batch):
                self._waiting.popleft()
                self.trials += 1
                cost = cost_of(self.subject, outcome.trial) + cost_of_death(outcome.history.death)
                left -= cost
                self.spent += cost * _FAVOUR if is_favoured else cost
                # At once, so that what the strategy has explored includes a run's last trial.
                if not self._waiting:
                    self._ask_strategy(outcome)
                yield strategy, outcome
            if is_opening or must_end():
                return

    def _ask_strategy(self, outcome: Outcome | None) -> None:
        assert self._search is not None
        try:
            given = next(self._search) if outcome is None else self._search.send(outcome)
            self._waiting += given if isinstance(given, list) else [given]
        except StopIteration:
            self._begin(STRATEGIES[self.strategy].then if self._hands_over else None)

    def _next_batch(self, allowance: float) -> list[Trial]:
        """Empty when its quota is reached, or when its strategy had no trial to make."""
        if not self._waiting and self.has_work:
            self._ask_strategy(None)
        batch: list[Trial] = []
        for trial in self._waiting:
            if allowance <= 0 or self.trials + len(batch) >= self.quota:
                break
            batch.append(trial)
            allowance -= cost_of(self.subject, trial)
        return batch
