"""The moves of the user's code in one trial: what the exhaustive search reads to find the other schedules."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ortstress.model.sites import Site

# In place of `nth`, for a move that begins because its thread is given the turn.
NEW_TURN = -1


class Move(NamedTuple):
    """What one thread does from a point, or from getting the turn, until it next comes to a point or waits."""

    thread: int
    step: int
    # The thread's latest point.
    site: Site
    nth: int
    # One bit for each other thread that could have run instead.
    others: int
    # Equal for two beginnings of a trial that differ only in the order of moves which do not conflict.
    state: int
    # It releases a lock or starts a thread, and so may let another thread run.
    unblocks: bool


class Conflict(NamedTuple):
    """Moves at these two sites touched the same thing, one of them wrote it, and no lock put them in order."""

    first: Site
    second: Site
    # False if all that they may share is whatever state a library keeps.
    is_on_object: bool


@dataclass
class Moves:
    moves: list[Move] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    # The packages whose calls were taken as single steps.
    libraries: list[str] = field(default_factory=list)
    # Why these may not show every way in which the trial could have gone, as in "it waits for a timeout".
    doubt: str = ""
