"""Leads: the accesses of an audit, each with how well it is locked and the positions around it."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from ortstress.model.audit import Access, Locking, Target
from ortstress.model.history import History
from ortstress.model.sites import STEP_ENTRY, Site
from ortstress.model.trial import Position

# Each pass costs two traps, so a stop is not sought further into a loop than this.
_MOST_PASSES = 2048
WEAKEST_FIRST: tuple[Locking, ...] = get_args(Locking)


@dataclass(frozen=True, eq=False)
class Lead:
    access: Access
    # Which step of its script made it.
    step: int
    # None for the step's own thread. Else its place among the threads that the trial started.
    started: int | None
    locking: Locking
    # The last point before its first access, and before its last, that an ordinary trial passes too.
    anchor: Position
    last_anchor: Position

    @property
    def site(self) -> Site:
        return self.access.site

    @property
    def is_routine(self) -> bool:
        """These are raced too, but last and in bulk."""
        return self.access.is_routine and self.locking != "differing"

    @property
    def target(self) -> Target:
        access = self.access
        return Target(self.site, access.memory, self.locking, access.node, access.op_type, tuple(access.stack))

    def before(self, passes: int = 1) -> Position | None:
        address = self.access.call if self.access.is_in_call else self.site
        return dataclasses.replace(self.anchor, address=address, passes=passes) if address else None

    def after(self, passes: int = 1) -> Position:
        return self._after(self.anchor, passes)

    def after_last(self) -> Position | None:
        if self.access.count == 1 or self.access.last_passes > _MOST_PASSES:
            return None
        return self._after(self.last_anchor, self.access.last_passes)

    def _after(self, anchor: Position, passes: int) -> Position:
        instructions = 0 if self.access.is_in_call else 1
        return dataclasses.replace(anchor, address=self.site, instructions=instructions, passes=passes)


def leads_of(audited: History, surveyed: History, threads: int) -> list[Lead]:
    """Both are histories of one script, whose steps had `threads` threads."""
    audited_sites, surveyed_sites = _sites_by_thread(audited), _sites_by_thread(surveyed)
    anchors = {
        thread: _Anchors(sites, surveyed_sites.get(thread, ()))
        for thread, sites in audited_sites.items()
        if thread < threads
    }
    common_locks = _common_locks([access for call in audited.calls for access in call.accesses])
    leads = []
    for call in audited.calls:
        for access in call.accesses:
            # A started thread's points are counted over the whole trial, which will have other steps.
            own = anchors.get(access.thread, _Anchors((), ()))
            started = access.thread - threads if access.thread >= threads else None
            locking = _locking(access, common_locks)
            leads.append(
                Lead(access, call.thread, started, locking, own.before(access.points), own.before(access.last_points))
            )
    return leads


def name_nodes(leads: Sequence[Lead], named: History) -> None:
    """From an audit of the same script with the profiler on."""
    accesses = {access.site: access for call in reversed(named.calls) for access in call.accesses}
    for lead in leads:
        if same := accesses.get(lead.site):
            lead.access.node, lead.access.op_type = same.node, same.op_type


def _sites_by_thread(history: History) -> dict[int, Sequence[Site]]:
    return {call.thread: call.sites for call in history.calls}


class _Anchors:
    """An audit has no arena, so some of its points are not an ordinary trial's. Those met as often in both are."""

    def __init__(self, audited: Sequence[Site], surveyed: Sequence[Site]) -> None:
        self._sites = audited
        ordinary = Counter(surveyed)
        self._shared = {site for site, count in Counter(audited).items() if ordinary[site] == count}

    def before(self, points: int) -> Position:
        for index in reversed(range(min(points, len(self._sites)))):
            site = self._sites[index]
            if site in self._shared:
                return Position(site, self._sites[:index].count(site))
        return Position(STEP_ENTRY)


def _exclusive_locks(access: Access) -> set[int]:
    return {lock.address for lock in access.locks if lock.mode != "reader"}


def _common_locks(accesses: Sequence[Access]) -> Mapping[int, set[int]]:
    """By address: the locks that all its plain writers held."""
    writers = defaultdict(list)
    for access in itertools.filterfalse(lambda access: access.is_read or access.is_atomic, accesses):
        writers[access.address].append(_exclusive_locks(access))
    return {address: set.intersection(*locks) for address, locks in writers.items()}


def _locking(access: Access, common_locks: Mapping[int, set[int]]) -> Locking:
    if not _exclusive_locks(access):
        if access.is_atomic:
            return "atomic"
        return "reader" if access.locks else "none"
    # One session's lock does not keep another session from a global.
    is_local = access.memory == "global" and not any(lock.is_global for lock in access.locks)
    if is_local or not common_locks.get(access.address, True):
        return "differing"
    return "exclusive"
