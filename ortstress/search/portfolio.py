"""Shares the budget between variants and strategies.

A searcher is one seeded stream of trials. What a searcher tries depends only on its own earlier
outcomes, so the trials do not depend on how many workers take turns with the searchers.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from ortstress.data.history import Death
from ortstress.data.trial import Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.search.explored import Explored
from ortstress.search.rounds import Assignment, Round, Search, dice_for
from ortstress.search.strategies import CHOICES, STRATEGIES

# Costs are in ordinary trials. They are reckoned, not timed, so that one worker takes searchers in a repeatable order.
# A turn is a few trials in a row, since a change of variant may cost a new process.
_TURN = 16
# Writing every thread's stack, and forking a new worker.
_CRASH = 10
# The seconds that the watchdog waits.
_HANG = 400
# A fork, and the warm-up after it.
_NEW_PROCESS = 8
# Creating a session of a model over 2 MiB.
_LARGE_SESSION = 60
# Ordinary trials in a second, for trials that last a set time.
_PER_SECOND = 300
# A step's part of an ordinary trial.
_STEP = 1 / 20
# A fork of a template, and its first touch of each page.
_FORK = 2
# What a strategy that goes first is charged for its trials, until its search ends.
_FAVOUR = 0.1
# Of a fixed number of trials, the most that such a strategy takes before the rest are shared out.
_MOST_FOR_FIRST = 0.8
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
        dice = dice_for(subject.variant.scenario.seed, subject.variant.label, strategy, part, copy)
        self._assignment = Assignment(subject, dice, self.explored, part, STRATEGIES[strategy].parts, earlier)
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
    def has_work(self) -> bool:
        return self._search is not None and self.trials < self.quota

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
                cost = _cost(self.subject, outcome.trial) + _cost_of_death(outcome.history.death)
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
            allowance -= _cost(self.subject, trial)
        return batch


def _cost(subject: Subject, trial: Trial) -> float:
    steps = trial.steps
    cost = 1 + _STEP * len(steps) + _NEW_PROCESS * trial.fresh_process + _PER_SECOND * trial.leak_seconds
    cost += _FORK * trial.is_forked + _PER_SECOND * sum(step.pause_us for step in steps) / 1e6
    if subject.inventory and (trial.is_forked or trial.fresh_process):
        cost += _PER_SECOND * subject.inventory.first_import_seconds
    if subject.is_large or subject.has_lanes:
        is_kept = (trial.reuse_sessions or trial.is_forked) and not (subject.has_lanes or trial.audit)
        is_kept &= not any(subject.plan.sessions[name].profiles_from_start for name in trial.sessions)
        created = (not is_kept) + sum(step.action.changes_lifetime or step.action.opens_window for step in steps)
        cost += len(steps) + _LARGE_SESSION * created
    return cost


def _cost_of_death(death: Death | None) -> float:
    if death is None:
        return 0
    return _HANG if death.kind == "hang" and not death.deadlock else _CRASH


def make_searchers(
    subjects: Sequence[Subject], strategy: str | None, workers: int, trials: int | None
) -> list[Searcher]:
    """`strategy` overrides the scenario's. With `trials`, each searcher gets a fixed share of them."""
    searchers: list[Searcher] = []
    for copy in range(workers):
        # More searchers only for more workers than searchers, and never where the trials must stay the same.
        if copy and (trials or len(searchers) >= 2 * workers):
            break
        by_subject = [_searchers_of(subjects, number, strategy, copy) for number in range(len(subjects))]
        searchers += [own[rank] for rank in range(max(map(len, by_subject))) for own in by_subject if rank < len(own)]
    if len(subjects) == 1 and not subjects[0].is_large:
        for name, row in STRATEGIES.items():
            for searcher in [searcher for searcher in searchers if searcher.strategy == name][:1]:
                searcher.spent = -row.head_start
    if trials:
        _share_out(searchers, trials)
    return searchers


def _searchers_of(subjects: Sequence[Subject], number: int, strategy: str | None, copy: int) -> list[Searcher]:
    subject = subjects[number]
    names = CHOICES[strategy or subject.variant.scenario.search.strategy]
    return [
        Searcher(subject, subjects[:number], name, part, copy, hands_over=len(names) > 1)
        for name in names
        if STRATEGIES[name].applies(subject)
        for part in range(STRATEGIES[name].parts)
    ]


def _share_out(searchers: Sequence[Searcher], trials: int) -> None:
    """Those that go first get their first trials, as far as those can be spared. The rest go by weight."""
    wanted = sum(searcher.first_trials for searcher in searchers)
    spared = min(wanted, _MOST_FOR_FIRST * trials)
    total, given, due = sum(searcher.weight for searcher in searchers), 0, 0.0
    for searcher in searchers:
        due += (trials - spared) * searcher.weight / total + spared * searcher.first_trials / max(1, wanted)
        quota = min(trials, int(due + 0.999)) - given
        searcher.quota = quota
        given += quota


class Portfolio:
    def __init__(self, searchers: Sequence[Searcher]) -> None:
        self.searchers = searchers
        self._lock = threading.Lock()
        self._began = time.monotonic()

    @property
    def explored(self) -> Explored:
        total = Explored()
        for searcher in self.searchers:
            total.add(searcher.explored)
        return total

    def _overdue(self) -> list[Searcher]:
        seconds = time.monotonic() - self._began
        free = [searcher for searcher in self.searchers if not searcher.taken]
        lacking = [searcher for searcher in free if searcher.lacks_overlap(seconds)]
        if lacking or any(searcher.goes_first for searcher in self.searchers):
            return lacking
        return [searcher for searcher in free if searcher.is_overdue(seconds)]

    def outcomes(self, run_some: RunSome) -> Iterator[tuple[str, Outcome]]:
        """For one worker, each with its strategy. Turns go to the free searcher that is furthest behind its share."""
        while True:
            with self._lock:
                free = [searcher for searcher in self.searchers if searcher.has_work and not searcher.taken]
                if not free:
                    return
                searcher = min(
                    self._overdue() or free,
                    key=lambda searcher: (not searcher.goes_first, searcher.spent / searcher.weight),
                )
                searcher.taken = True
            try:
                yield from searcher.turn(run_some, lambda: bool(self._overdue()))
            finally:
                searcher.taken = False
