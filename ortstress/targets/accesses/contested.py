"""Picks from a failed trial's accesses the two that its race is about.

A call was interrupted, and meanwhile another touched what it was using. The surest sign is a pattern that no serial
order has, such as a write that replaces the call's own before the call has read it back.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ortstress.model.code import Shared, SharedAccess
from ortstress.targets.accesses.log import CONTENTS, Access, AccessLog, Effect, Key

# Patterns, the most telling first.
_OVERWRITTEN, _STALE, _HALF_DONE, _ONE_SIDED, _BOTH_WRITE, _BOTH_USE = range(6)
# Their objects are there to be used by several threads.
_THREAD_SAFE = {*sys.stdlib_module_names, "ortstress"}


class _Conflict(NamedTuple):
    pattern: int
    # How many accesses of the interrupted call lie between its own and the interruption.
    distance: int
    first: Access
    second: Access


def contested_in(log: AccessLog, label_of: Callable[[str], str | None]) -> tuple[Shared, list[int]] | None:
    """With the marks of its two lines. None if no call was interrupted beside anything that another touched."""
    by_key: dict[Key, list[tuple[int, Access]]] = defaultdict(list)
    turns = [list(turn) for _, turn in itertools.groupby(log.accesses, lambda access: access.visit.party)]
    for number, turn in enumerate(turns):
        for access in turn:
            by_key[access.key].append((number, access))
    contested = {key for key, own in by_key.items() if _may_be_contested(log, [access for _, access in own], label_of)}
    conflicts = [each for number in range(len(turns)) for each in _conflicts_after(turns, number, contested)]
    if not conflicts:
        return None
    _, _, *pair = min(conflicts, key=lambda each: each[:2])
    names = [access.name for access in (*pair, *(access for _, access in by_key[pair[0].key]))]
    accesses = [
        SharedAccess(label_of(each.visit.file) or each.visit.file, each.visit.line, each.effect >= Effect.ASSIGNS)
        for each in pair
    ]
    return Shared(min(names, key=_vagueness), accesses), [each.visit.mark for each in pair]


def _vagueness(name: str) -> tuple[bool, bool]:
    """A local name for it, as in `buffer = self.buffer`, says least."""
    return not name.startswith("self."), "." not in name and not name.isupper()


def _may_be_contested(log: AccessLog, accesses: Sequence[Access], label_of: Callable[[str], str | None]) -> bool:
    if len({access.visit.party for access in accesses}) < 2:
        return False
    (owner, attribute), effects = accesses[0].key, {access.effect for access in accesses}
    kind = type(log.objects[owner])
    if Effect.CHANGES in effects:
        return kind.__module__.partition(".")[0] not in ("threading", "queue", "asyncio", "logging", "ortstress")
    # What the methods of a controlled class do is in the log itself.
    is_opaque = label_of(getattr(sys.modules.get(kind.__module__), "__file__", None) or "") is None
    is_safe = kind.__module__.partition(".")[0] in _THREAD_SAFE or hasattr(kind, "get_providers")
    return attribute == CONTENTS and Effect.CALLS in effects and is_opaque and not is_safe


def _conflicts_after(turns: Sequence[list[Access]], number: int, contested: set[Key]) -> Iterator[_Conflict]:
    """Between the call whose turn this is, if it goes on later, and those that run until then."""
    party = turns[number][0].visit.party
    resumed = next((later for later in range(number + 1, len(turns)) if turns[later][0].visit.party == party), None)
    if resumed is None:
        return
    own = [[access for access in turn if access.key in contested] for turn in turns if turn[0].visit.party == party]
    done = sum(turn[0].visit.party == party for turn in turns[: number + 1])
    before = _nearest([access for turn in own[:done] for access in turn][::-1])
    after = _nearest([access for turn in own[done:] for access in turn])
    meanwhile: dict[Key, Access] = {}
    for access in itertools.chain(*turns[number + 1 : resumed]):
        if access.key in contested and access.effect > meanwhile.setdefault(access.key, access).effect:
            meanwhile[access.key] = access
    for key, rival in meanwhile.items():
        if (conflict := _conflict(before.get(key), rival, after.get(key))) is not None:
            yield conflict


def _nearest(accesses: Sequence[Access]) -> dict[Key, tuple[int, Access]]:
    """By key: how far along its first line is, and the strongest access of that line."""
    found: dict[Key, tuple[int, Access]] = {}
    for distance, access in enumerate(accesses):
        first_distance, first = found.setdefault(access.key, (distance, access))
        if access.visit is first.visit and access.effect > first.effect:
            found[access.key] = first_distance, access
    return found


def _conflict(before: tuple[int, Access] | None, rival: Access, after: tuple[int, Access] | None) -> _Conflict | None:
    def writes(access: Access) -> bool:
        return access.effect >= Effect.ASSIGNS

    if before is not None and after is not None:
        (_, earlier), (distance, later) = before, after
        if rival.effect is Effect.CHANGES and not writes(later):
            return _Conflict(_OVERWRITTEN if writes(earlier) else _STALE, distance, rival, later)
        if rival.effect is Effect.CHANGES and (not writes(earlier) or earlier.visit is later.visit):
            return _Conflict(_STALE, distance, rival, earlier)
        if writes(earlier) and writes(later):
            return _Conflict(_BOTH_WRITE if writes(rival) else _HALF_DONE, distance, earlier, rival)
        if rival.effect is earlier.effect is Effect.CALLS:
            return _Conflict(_BOTH_USE, distance, rival, later)
    for distance, own in filter(None, [after, before]):
        if Effect.CHANGES in (own.effect, rival.effect):
            writer, other = (rival, own) if rival.effect is Effect.CHANGES else (own, rival)
            return _Conflict(_BOTH_WRITE if writes(other) else _ONE_SIDED, distance, writer, other)
    return None
