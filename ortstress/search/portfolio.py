"""Shares the work between variants and strategies. No clock has a say, so a slow machine makes the same trials."""

import threading
from collections.abc import Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.search.explored import Explored
from ortstress.search.searcher import RunSome, Searcher
from ortstress.search.strategies import CHOICES, STRATEGIES

# While a directed strategy has a plan, it gets this many times the share of one that samples.
_DIRECTED_SHARE = 25
# Of a fixed number of trials, the most that the directed strategies are sure of.
_MOST_FOR_DIRECTED = 0.8
# In ordinary trials: how far behind a strategy without an opening starts, since its first trial is expensive.
_LATE_START = 10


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
    if trials and searchers:
        _share_out(searchers, trials)
    return searchers


def _searchers_of(subjects: Sequence[Subject], number: int, strategy: str | None, copy: int) -> list[Searcher]:
    subject = subjects[number]
    names = [
        name
        for name in CHOICES[strategy or subject.variant.scenario.search.strategy]
        if STRATEGIES[name].applies(subject) and STRATEGIES[name].is_for_commands == (subject.plan.command is not None)
    ]
    samplers = [name for name in names if STRATEGIES[name].expected_trials is None]
    # A directed strategy would only repeat itself under another seed.
    return [
        Searcher(subjects, number, name, copy, next(iter(samplers), None)) for name in (samplers if copy else names)
    ]


def _share_out(searchers: Sequence[Searcher], trials: int) -> None:
    """The directed ones get what they expect, as far as that can be spared. The rest are shared equally."""
    wanted = sum(searcher.row.expected_trials or 0 for searcher in searchers)
    spared = min(wanted, _MOST_FOR_DIRECTED * trials)
    given, due = 0, 0.0
    for searcher in searchers:
        due += (trials - spared) / len(searchers) + spared * (searcher.row.expected_trials or 0) / max(1, wanted)
        quota = min(trials, int(due + 0.999)) - given
        searcher.quota = quota
        given += quota


class Portfolio:
    def __init__(self, searchers: Sequence[Searcher], ends_with_plan: bool = False) -> None:
        """Without `ends_with_plan` it goes on sampling, except where no schedule is left."""
        self.searchers = searchers
        self._ends_with_plan = ends_with_plan
        self._lock = threading.Lock()

    @property
    def explored(self) -> Explored:
        total = Explored(trials_left=self.trials_left)
        for searcher in self.searchers:
            total.add(searcher.explored)
            total.has_more_to_try |= searcher.has_more_to_try and self._is_wanted(searcher)
        return total

    @property
    def trials_left(self) -> int:
        """An estimate of those that would finish the plan."""
        return sum(searcher.plan.trials_left for searcher in self.searchers if self._is_wanted(searcher))

    def _is_complete(self, subject: Subject) -> bool:
        own = [searcher.explored for searcher in self.searchers if searcher.subject is subject]
        return any(result.is_complete for explored in own for result in explored.exhaustion.values())

    def _is_wanted(self, searcher: Searcher) -> bool:
        subject, is_planned = searcher.subject, searcher.plan.trials_left > 0
        if subject.plan.code is None or not self._is_complete(subject):
            return is_planned or not self._ends_with_plan
        # What is left to sample then lies inside the native calls.
        return searcher.is_directed or (is_planned and subject.has_native_code)

    def outcomes(self, run_some: RunSome) -> Iterator[tuple[str, Outcome]]:
        """For one worker, each with its strategy. Turns go to the free searcher that is furthest behind its share."""
        while True:
            with self._lock:
                free = [each for each in self.searchers if each.has_work and not each.taken and self._is_wanted(each)]
                if not free:
                    return
                searcher = min(free, key=_place_in_line)
                searcher.taken = True
            try:
                yield from searcher.turn(run_some)
            finally:
                searcher.taken = False


def _place_in_line(searcher: Searcher) -> tuple[int, float]:
    if searcher.lacks_overlap:
        return 0, 0
    if searcher.is_opening:
        return 1, 0
    spent = searcher.spent / _DIRECTED_SHARE if searcher.is_directed else searcher.spent
    return 2 if searcher.plan.trials_left else 3, spent + _LATE_START * (not searcher.row.opening)
