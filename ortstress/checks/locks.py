"""No lock is held when a call returns, and the order in which locks are taken has no cycle."""

from collections import defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, GaveUp, Remark, Symptom
from ortstress.model.history import Acquisition
from ortstress.model.sites import describe_site

# The search is exponential in this, and real cycles are of two or three.
_LONGEST_CYCLE = 6
_TOO_MANY_NESTINGS = GaveUp(
    "lock order", "a trial nested its mutexes in more ways than are recorded. Use fewer threads or steps too."
)


def check_locks_released(evidence: Evidence) -> Iterator[Symptom]:
    for call in evidence.history.calls:
        if call.locks_held:
            where = describe_site(call.locks_held[0], evidence.modules)
            message = f"{call.kind} returned still holding the lock that it took at {where}"
            yield Symptom.at(call, "lock_order", "held at return", message)


def check_lock_order(evidence: Evidence) -> Iterator[Remark]:
    if not evidence.history.has_all_acquisitions:
        yield _TOO_MANY_NESTINGS
    holding: dict[int, list[Acquisition]] = defaultdict(list)
    for taken in evidence.history.acquisitions:
        for lock in taken.held:
            holding[lock].append(taken)
    for first in evidence.history.acquisitions:
        if cycle := _cycle([first], holding):
            sites = ", ".join(describe_site(taken.site, evidence.modules) for taken in cycle)
            message = f"{len(cycle)} locks are taken in a cycle, each while the one before is held: at {sites}"
            yield Symptom("lock_order", "cycle", message)
            return


def _cycle(chain: list[Acquisition], holding: dict[int, list[Acquisition]]) -> list[Acquisition]:
    if len(chain) > 1 and chain[-1].lock in chain[0].held:
        return chain
    held = {lock for taken in chain for lock in taken.held}
    if len(chain) == _LONGEST_CYCLE:
        return []
    for following in holding.get(chain[-1].lock, ()):
        # Two acquisitions under one common lock cannot be waiting at the same time.
        if held.isdisjoint(following.held) and (cycle := _cycle([*chain, following], holding)):
            return cycle
    return []
