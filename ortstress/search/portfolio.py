"""Shares the budget between variants and strategies.

A searcher is one endless, seeded stream of trials. What a searcher tries depends only on its own earlier
outcomes, so the trials do not depend on how many workers take turns with the searchers.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.data.history import Death
from ortstress.data.trial import Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.search.explored import Explored
from ortstress.search.rounds import Assignment, Search, dice_for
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
# As Runner.run_some.
RunSome = Callable[[Subject, Sequence[Trial]], list[Outcome]]


@dataclass(eq=False)
class Searcher:
    subject: Subject
    weight: float
    # Rounds to play in order, by strategy name. The last is endless.
    rounds: Iterator[tuple[str, Search]]
    explored: Explored
    quota: float = float("inf")
    trials: int = 0
    spent: float = 0.0
    taken: bool = False
    strategy: str = ""
    _round: Search | None = field(default=None, repr=False)
    _outcome: Outcome | None = field(default=None, repr=False)
    _waiting: deque[Trial] = field(default_factory=deque, repr=False)

    def turn(self, run_some: RunSome) -> Iterator[Outcome]:
        until = self.spent + _TURN
        while self.spent < until and self.trials < self.quota:
            batch, costs = self._next_batch(until)
            for outcome, cost in zip(run_some(self.subject, batch), costs, strict=False):
                self._waiting.popleft()
                self._outcome = outcome
                self.trials += 1
                self.spent += cost + _cost_of_death(outcome.history.death)
                yield outcome

    def _next_batch(self, until: float) -> tuple[list[Trial], list[float]]:
        while not self._waiting:
            if self._round is None:
                self.strategy, self._round = next(self.rounds)
            try:
                given = next(self._round) if self._outcome is None else self._round.send(self._outcome)
                self._waiting += given if isinstance(given, list) else [given]
            except StopIteration:
                self._round = self._outcome = None
        batch: list[Trial] = []
        costs, spent = [], self.spent
        for trial in self._waiting:
            if spent >= until or self.trials + len(batch) >= self.quota:
                break
            batch.append(trial)
            costs.append(_cost(self.subject, trial))
            spent += costs[-1]
        return batch, costs


def _cost(subject: Subject, trial: Trial) -> float:
    steps = trial.steps
    cost = 1 + _STEP * len(steps) + _NEW_PROCESS * trial.fresh_process + _PER_SECOND * trial.leak_seconds
    cost += _PER_SECOND * sum(step.pause_us for step in steps) / 1e6
    if subject.is_large or subject.has_lanes:
        is_kept = trial.reuse_sessions and not subject.has_lanes
        is_kept &= not any(subject.plan.sessions[name].profiles_from_start for name in trial.sessions)
        created = (not is_kept) + sum(step.action.changes_lifetime or step.action.opens_window for step in steps)
        cost += len(steps) + _LARGE_SESSION * created
    return cost


def _cost_of_death(death: Death | None) -> float:
    if death is None:
        return 0
    return _HANG if death.kind == "hang" and not death.deadlock else _CRASH


def _rounds(subject: Subject, first: str, part: int, copy: int, explored: Explored) -> Iterator[tuple[str, Search]]:
    dice = dice_for(subject.variant.scenario.seed, subject.variant.label, first, part, copy)
    name: str | None = first
    while name is not None:
        strategy = STRATEGIES[name]
        if not (copy and strategy.is_exhaustive):
            yield name, strategy.search(Assignment(subject, dice, explored, part % strategy.parts, strategy.parts))
        name = strategy.then


def make_searchers(
    subjects: Sequence[Subject], strategy: str | None, workers: int, trials: int | None
) -> list[Searcher]:
    """`strategy` overrides the scenario's. With `trials`, each searcher gets a fixed share of them."""
    searchers: list[Searcher] = []
    for copy in range(workers):
        # More searchers only for more workers than searchers, and never where the trials must stay the same.
        if copy and (trials or len(searchers) >= 2 * workers):
            break
        by_subject = [
            _searchers_of(subject, strategy or subject.variant.scenario.search.strategy, copy) for subject in subjects
        ]
        searchers += [own[rank] for rank in range(max(map(len, by_subject))) for own in by_subject if rank < len(own)]
    if len(subjects) == 1 and not subjects[0].is_large:
        for name, row in STRATEGIES.items():
            for searcher in [searcher for searcher in searchers if searcher.strategy == name][:1]:
                searcher.spent = -row.head_start
    if trials:
        total, given, due = sum(searcher.weight for searcher in searchers), 0, 0.0
        for searcher in searchers:
            due += trials * searcher.weight / total
            searcher.quota = min(trials, int(due + 0.999)) - given
            given += int(searcher.quota)
    return searchers


def _searchers_of(subject: Subject, strategy: str, copy: int) -> list[Searcher]:
    searchers = []
    for name in CHOICES[strategy]:
        for part in range(STRATEGIES[name].parts):
            explored = Explored()
            rounds = _rounds(subject, name, part, copy, explored)
            searchers.append(Searcher(subject, STRATEGIES[name].weight, rounds, explored, strategy=name))
    return searchers


class Portfolio:
    def __init__(self, searchers: Sequence[Searcher]) -> None:
        self.searchers = searchers
        self._lock = threading.Lock()

    @property
    def explored(self) -> Explored:
        total = Explored()
        for searcher in self.searchers:
            total.add(searcher.explored)
        return total

    def outcomes(self, run_some: RunSome) -> Iterator[tuple[str, Outcome]]:
        """For one worker, each with its strategy. Turns go to the free searcher that is furthest behind its share."""
        while True:
            with self._lock:
                free = [
                    searcher for searcher in self.searchers if not searcher.taken and searcher.trials < searcher.quota
                ]
                if not free:
                    return
                searcher = min(free, key=lambda searcher: searcher.spent / searcher.weight)
                searcher.taken = True
            try:
                yield from ((searcher.strategy, outcome) for outcome in searcher.turn(run_some))
            finally:
                searcher.taken = False
