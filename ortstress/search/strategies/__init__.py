"""The strategy table. Each strategy is one file, with a generator that yields trials and is sent their outcomes."""

from collections.abc import Callable
from dataclasses import dataclass

from ortstress.engine.subject import Subject
from ortstress.search.command.strategies import search_command, search_command_at_random
from ortstress.search.rounds import Assignment, Round, Search
from ortstress.search.strategies.audit import search_shared_writes
from ortstress.search.strategies.exits import has_exit, search_exits
from ortstress.search.strategies.first_look import has_profiling_rival, search_first_look
from ortstress.search.strategies.leaks import looks_at, search_leaks
from ortstress.search.strategies.sampling import search_at_random
from ortstress.search.strategies.shared_state import search_shared_state
from ortstress.search.strategies.stress import search_stress


@dataclass(frozen=True)
class Strategy:
    search: Callable[[Assignment], Search | Round]
    # Under `explore` if so, and under `stress` if not. `auto` has both.
    controlled: bool
    # A directed strategy says for itself when its plan is done, and this is how many trials it is expected to take.
    # None for one that samples, and could go on for ever.
    expected_trials: int | None = None
    # The search opens with so many trials of each strategy, in the order of the table.
    opening: int = 0
    # Whether it has anything to do for a subject.
    applies: Callable[[Subject], bool] = lambda subject: True
    # It searches the commands of `exec`, which no other strategy does.
    is_for_commands: bool = False


def _search_generated(given: Assignment) -> Search:
    """Hypothesis is slow to import, and a short search never gets to it."""
    from ortstress.search.strategies.generated import search_generated

    yield from search_generated(given)


def _has_code(subject: Subject) -> bool:
    return subject.plan.code is not None


def _has_native_code(subject: Subject) -> bool:
    return subject.has_native_code


def _has_looks(subject: Subject) -> bool:
    return bool(looks_at(subject))


STRATEGIES = {
    "command": Strategy(search_command, controlled=True, expected_trials=60, opening=100, is_for_commands=True),
    "command_at_random": Strategy(search_command_at_random, controlled=True, is_for_commands=True),
    "exits": Strategy(search_exits, controlled=True, expected_trials=30, opening=30, applies=has_exit),
    "shared_state": Strategy(search_shared_state, controlled=True, expected_trials=150, opening=60, applies=_has_code),
    "first_look": Strategy(
        search_first_look, controlled=True, expected_trials=3, opening=3, applies=has_profiling_rival
    ),
    "audit": Strategy(search_shared_writes, controlled=True, expected_trials=60, opening=5, applies=_has_native_code),
    "random": Strategy(search_at_random, controlled=True, opening=3),
    "stress": Strategy(search_stress, controlled=False, opening=2),
    "leak": Strategy(search_leaks, controlled=False, expected_trials=3, applies=_has_looks),
    "hypothesis": Strategy(_search_generated, controlled=True),
}
# What a scenario's `search.strategy` stands for.
CHOICES = {
    "auto": list(STRATEGIES),
    "stress": [name for name, strategy in STRATEGIES.items() if not strategy.controlled],
    "explore": [name for name, strategy in STRATEGIES.items() if strategy.controlled],
    **{name: [name] for name, strategy in STRATEGIES.items() if strategy.controlled},
}
