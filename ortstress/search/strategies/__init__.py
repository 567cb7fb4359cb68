"""The strategy table. Each strategy is one file, with a generator that yields trials and is sent their outcomes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ortstress.engine.subject import Subject
from ortstress.search.command.strategies import search_command, search_command_at_random
from ortstress.search.rounds import Assignment, Round, Search
from ortstress.search.strategies.audit import search_shared_writes
from ortstress.search.strategies.boundary import search_all_boundaries
from ortstress.search.strategies.exits import has_exit, search_exits
from ortstress.search.strategies.leaks import search_leaks
from ortstress.search.strategies.pct import search_pct
from ortstress.search.strategies.random_positions import search_random_positions
from ortstress.search.strategies.shared_state import search_shared_state
from ortstress.search.strategies.stress import search_stress

# About a hundred ordinary trials.
_QUICK_LOAD_SECONDS = 0.5


@dataclass(frozen=True)
class Strategy:
    search: Callable[[Assignment], Search | Round]
    # Under `explore` if so, and under `stress` if not. `auto` has both.
    controlled: bool
    # The share of the budget that each of its searchers gets.
    weight: float
    # A search that comes to an end hands its share to this strategy, or else to all the others.
    then: str | None = None
    # Its work is split between this many searchers, so that several workers can share it.
    parts: int = 1
    # It would only repeat itself under another seed, so extra workers go straight to `then`.
    is_exhaustive: bool = False
    # In ordinary trials: how long its first searcher runs before the others take their turns.
    head_start: int = 0
    # Until its search ends, it makes this many trials before any other strategy, and most of those after them.
    goes_first: int = 0
    # One trial of it is enough for calls to overlap.
    shows_overlap: bool = False
    # For other subjects it does not go first.
    is_cheap_for: Callable[[Subject], bool] = lambda subject: True
    # Once this share of the budget is gone it goes before all others, so that slow trials cannot crowd it out.
    due: float = math.inf
    # Whether it has anything to do for a subject.
    applies: Callable[[Subject], bool] = lambda subject: True
    # It searches the commands of `exec`, which no other strategy does.
    is_for_commands: bool = False


def _starts_quickly(subject: Subject) -> bool:
    """Each audit creates the sessions of the user's code again."""
    return subject.inventory is None or subject.inventory.session_seconds < _QUICK_LOAD_SECONDS


def _search_generated(given: Assignment) -> Search:
    """Hypothesis is slow to import, and a short search never gets to it."""
    from ortstress.search.strategies.generated import search_generated

    yield from search_generated(given)


def _has_code(subject: Subject) -> bool:
    return subject.plan.code is not None


STRATEGIES = {
    "command": Strategy(search_command, True, 1.0, then="command_at_random", is_exhaustive=True, is_for_commands=True),
    # Only for further workers: the first makes such trials itself.
    "command_at_random": Strategy(search_command_at_random, True, 1.0, applies=lambda subject: False),
    "exits": Strategy(search_exits, controlled=True, weight=6.0, is_exhaustive=True, goes_first=30, applies=has_exit),
    "shared_state": Strategy(search_shared_state, controlled=True, weight=6.0, goes_first=150, applies=_has_code),
    "audit": Strategy(
        search_shared_writes,
        controlled=True,
        weight=1.5,
        then="random",
        is_exhaustive=True,
        goes_first=60,
        is_cheap_for=_starts_quickly,
    ),
    "stress": Strategy(search_stress, controlled=False, weight=3.0, shows_overlap=True),
    "boundary": Strategy(
        search_all_boundaries, controlled=True, weight=1.5, then="random", parts=3, is_exhaustive=True, head_start=40
    ),
    "random": Strategy(search_random_positions, controlled=True, weight=1.5, then="pct"),
    "pct": Strategy(search_pct, controlled=True, weight=1.0),
    "hypothesis": Strategy(_search_generated, controlled=True, weight=0.4),
    "leak": Strategy(search_leaks, controlled=False, weight=2.0, then="stress", is_exhaustive=True, due=0.3),
}
# What a scenario's `search.strategy` stands for.
CHOICES = {
    "auto": list(STRATEGIES),
    "stress": [name for name, strategy in STRATEGIES.items() if not strategy.controlled],
    "explore": [name for name, strategy in STRATEGIES.items() if strategy.controlled],
    **{name: [name] for name, strategy in STRATEGIES.items() if strategy.controlled},
}
