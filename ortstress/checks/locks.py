"""No lock is held when a call returns, and the order in which locks are taken has no cycle."""

from collections import defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, Symptom
from ortstress.data.history import Acquisition
from ortstress.data.sites import describe_site

_LONGEST_CYCLE = 6


def check_locks_released(evidence: Evidence) -> Iterator[Symptom]:
    for call in evidence.history.calls:
        if call.locks_held:
            where = describe_site(call.locks_held[0], evidence.modules)
            message = f"{call.kind} returned still holding the lock that it took at {where}"
            yield Symptom.at(call, "lock_order", "held at return", message)


def check_lock_order(evidence: Evidence) -> Iterator[Symptom]:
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
    for following in holding.get(chain[-1].lock, ()) if len(chain) < _LONGEST_CYCLE else ():
        # Two acquisitions under one common lock cannot be waiting at the same time.
        if held.isdisjoint(following.held) and (cycle := _cycle([*chain, following], holding)):
            return cycle
    return []
