"""Finds the moves of a trial whose order matters, with vector clocks over its locks and its threads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.model.moves import NEW_TURN, Conflict, Move
from ortstress.model.sites import Site
from ortstress.targets.points.footprints import EVERYTHING, LIBRARY_STATE, WHOLE, Footprint

# By thread: the latest of its moves that is known to come before.
Clock = dict[int, int]
# The thread, the site, and whether it writes.
_Kind = tuple[int, Site, bool]


@dataclass
class Noted:
    """A move as it was recorded."""

    thread: int
    step: int
    site: Site
    nth: int
    others: int
    footprint: Footprint = field(default_factory=dict)
    # The ids of the locks that it took and released, and the numbers of the threads that it started.
    takes: tuple[int, ...] = ()
    releases: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()


def analyse(noted: Sequence[Noted]) -> tuple[list[Move], list[Conflict]]:
    clocks: dict[int, Clock] = defaultdict(dict)
    of_locks: dict[int, Clock] = defaultdict(dict)
    accesses = _Accesses(noted)
    # By thread, and by move: a digest of all that has led up to it.
    pasts: dict[int, int] = {}
    digests: list[int] = []
    moves, conflicts = [], dict[tuple[Site, Site], bool]()
    for number, move in enumerate(noted):
        thread, clock, latest = move.thread, clocks[move.thread], Clock()
        if move.nth != NEW_TURN:
            pasts[thread] = hash((pasts.get(thread, thread), move.site))
        unblocks = bool(move.releases or move.starts)
        moves.append(Move(thread, move.step, move.site, move.nth, move.others, sum(pasts.values()) >> 8, unblocks))
        for (other, site, _), earlier, is_on_object in accesses.against(move):
            latest[other] = max(earlier, latest.get(other, -1))
            if earlier > clock.get(other, -1):
                conflicts[site, move.site] = is_on_object or conflicts.get((site, move.site), False)
        accesses.add(move, number)
        if move.footprint:
            pasts[thread] = hash((pasts.get(thread, thread), *sorted(digests[each] for each in latest.values())))
        digests.append(pasts.get(thread, thread))
        clock[thread] = number
        for lock in move.takes:
            _join(clock, of_locks[lock])
        for following in [*(of_locks[lock] for lock in move.releases), *(clocks[each] for each in move.starts)]:
            _join(following, clock)
    return moves, [Conflict(*sites, is_on_object) for sites, is_on_object in conflicts.items()]


def _join(clock: Clock, other: Clock) -> None:
    for thread, number in other.items():
        clock[thread] = max(number, clock.get(thread, -1))


class _Accesses:
    """The latest access of each kind so far, to the objects that several threads touch and one of them writes."""

    def __init__(self, noted: Sequence[Noted]) -> None:
        threads: dict[int, set[int]] = defaultdict(set)
        written = set()
        for move in noted:
            for (subject, _), writes in _touched_by(move):
                threads[subject].add(move.thread)
                if writes:
                    written.add(subject)
        # By object, then by attribute.
        self._latest: dict[int, dict[str, dict[_Kind, int]]] = {
            subject: defaultdict(dict) for subject in written if len(threads[subject]) > 1
        }

    def against(self, move: Noted) -> Iterator[tuple[_Kind, int, bool]]:
        """Those of other threads that conflict with the move: each with its move, and whether it is on an object."""
        for key, writes in _touched_by(move):
            subject, name = key
            by_name = self._latest.get(subject, {})
            is_on_object = key not in (LIBRARY_STATE, EVERYTHING)
            for own in by_name.values() if name == WHOLE else (by_name.get(name, {}), by_name.get(WHOLE, {})):
                for kind, number in own.items():
                    if kind[0] != move.thread and (writes or kind[2]):
                        yield kind, number, is_on_object

    def add(self, move: Noted, number: int) -> None:
        for (subject, name), writes in _touched_by(move):
            if subject in self._latest:
                self._latest[subject][name][move.thread, move.site, writes] = number


def _touched_by(move: Noted) -> list[tuple[tuple[int, str], bool]]:
    return [*move.footprint.items(), (EVERYTHING, False)] if move.footprint else []
