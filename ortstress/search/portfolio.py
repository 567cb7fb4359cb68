"""Shares the budget between variants and strategies."""

import threading
import time
from collections.abc import Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.search.explored import Explored
from ortstress.search.searcher import RunSome, Searcher
from ortstress.search.strategies import CHOICES, STRATEGIES

# Of a fixed number of trials, the most that such a strategy takes before the rest are shared out.
_MOST_FOR_FIRST = 0.8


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
        if STRATEGIES[name].applies(subject) and STRATEGIES[name].is_for_commands == (subject.plan.command is not None)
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
        total = Explored(has_more_to_try=any(searcher.has_more_to_try for searcher in self.searchers))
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
