"""A survey: the places that each thread passes, ranked by the state beside them that the threads share."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ortstress.adapters.attempts import of_this_context
from ortstress.adapters.world import UserThread, world
from ortstress.model.code import CONFLICT, PRIVATE, SHARED, Detour, Stop
from ortstress.model.sites import Site
from ortstress.model.trial import Schedule
from ortstress.scheduler.python_sites import MINOR
from ortstress.targets.points.touches import READ, WRITE, AccessTracker, Key, Touches

_MAX_STOPS = 300_000


class _Line(NamedTuple):
    rank: int
    # As in Stop.
    ahead: dict[str, bool]


_PRIVATE_LINE = _Line(PRIVATE, {})


@dataclass
class Walk:
    """One thread's way through the code."""

    thread: UserThread
    step: int = 0
    # What each visit of a line touches. The first stands for a line that was under way when tracing began.
    lines: list[Touches] = field(default_factory=lambda: [{}])
    # For whom each of those ran: a loop or a pool's thread works for many callers.
    callers: list[UserThread | None] = field(default_factory=lambda: [None])
    # The step, the site, and the place of its line in `lines`.
    passed: list[tuple[int, Site, int]] = field(default_factory=list)
    # CPython could have switched threads just before the stops at these places in `passed`.
    gil_offers: set[int] = field(default_factory=lambda: {0})

    def begin_line(self, site: Site, touches: Touches) -> int:
        if len(self.passed) >= _MAX_STOPS:
            return 0
        self.lines.append(touches)
        self.callers.append(call.caller if (call := of_this_context.get()) else None)
        self.note_stop(site, len(self.lines) - 1)
        return len(self.lines) - 1

    def note_stop(self, site: Site, line: int) -> None:
        if not world.is_setting_up and len(self.passed) < _MAX_STOPS:
            self.passed.append((self.step, site, line))

    def offer_gil(self) -> None:
        self.gil_offers.add(len(self.passed))


class Survey:
    def __init__(self, within_lines: bool) -> None:
        self.within_lines = within_lines
        self.tracker = AccessTracker()
        self._walks: dict[UserThread, Walk] = {}
        self._passed_by_then: dict[UserThread, int] = {}

    def walk_of(self, thread: UserThread) -> Walk:
        if thread not in self._walks:
            self._walks[thread] = Walk(thread)
        return self._walks[thread]

    def note_calls_have_ended(self) -> None:
        """From here on, only timers set threads off."""
        self._passed_by_then = {thread: len(walk.passed) for thread, walk in self._walks.items()}

    def stops(self) -> list[Stop]:
        ranks, early = self._ranks(), self._passed_by_then
        late = [walk for walk in self._walks.values() if early and len(walk.passed) > early.get(walk.thread, 0)]
        # A thread that ran alone at the end has nobody to be preempted for. What it touched counts for the others.
        if len(late) == 1:
            del late[0].passed[early.get(late[0].thread, 0) :]
        return [stop for walk in self._walks.values() for stop in _stops_of(walk, ranks)]

    def _ranks(self) -> dict[Key, int]:
        strongest: dict[Key, int] = {}
        in_common: set[Key] = set()
        by_party: dict[tuple[UserThread, UserThread | None], Touches] = defaultdict(dict)
        for walk in self._walks.values():
            for line in {line for _, _, line in walk.passed}:
                own = by_party[walk.thread, walk.callers[line]]
                for key, how in walk.lines[line].items():
                    if how >= own.get(key, READ):
                        own[key] = how
        for own in by_party.values():
            again = own.keys() & strongest.keys()
            in_common |= again
            strongest |= own | {key: max(own[key], strongest[key]) for key in again}
        return {key: CONFLICT if strongest[key] == WRITE else SHARED for key in in_common if strongest[key] > READ}

    def detours(self, schedule: Schedule) -> list[Detour]:
        detours = []
        by_index = {thread.record.number: walk for thread, walk in self._walks.items()}
        for number, preemption in enumerate(schedule.preemptions):
            if not self.within_lines or preemption.thread not in by_index:
                continue
            places = _places_in(by_index[preemption.thread], preemption.step)
            order, wanted = list(places), (preemption.at.site, preemption.at.nth)
            if wanted in places and not places[wanted]:
                at = order.index(wanted)
                nearest = [next(filter(places.get, side), None) for side in (reversed(order[:at]), order[at:])]
                detours.append(Detour(number, [place for place in nearest if place is not None]))
        return detours


def _places_in(walk: Walk, wanted_step: int) -> dict[tuple[Site, int], bool]:
    """In order, and whether CPython could switch threads just before it or just after it."""
    places, visits = {}, Counter[Site]()
    for number, (step, site, _) in enumerate(walk.passed):
        if step == wanted_step:
            places[site, visits[site]] = number in walk.gil_offers or number + 1 in walk.gil_offers
            visits[site] += 1
    return places


def _stops_of(walk: Walk, ranks: dict[Key, int]) -> Iterator[Stop]:
    """Of a site's visits that rank alike, only the first two and the last."""
    if walk.thread.record.number < 0:
        return
    shared, before, previous = _shared_lines(walk, ranks), PRIVATE, -1
    visits: dict[tuple[int, Site], int] = defaultdict(int)
    alike: dict[tuple[int, Site, int], list[tuple[int, dict[str, bool]]]] = defaultdict(list)
    for step, site, line in walk.passed:
        own, ahead = shared.get(line, _PRIVATE_LINE)
        rank = own if own < before else before
        if rank < PRIVATE and site in MINOR:
            rank += 1
        alike[step, site, rank][2:] = [(visits[step, site], ahead if line != previous else {})]
        visits[step, site] += 1
        before, previous = own, line
    for (step, site, rank), group in alike.items():
        for nth, ahead in group:
            yield Stop(walk.thread.record.number, step, site, nth, rank, ahead, walk.thread.runs_loop)


def _shared_lines(walk: Walk, ranks: dict[Key, int]) -> dict[int, _Line]:
    """The visits that touch shared state, by their place in `lines`.

    A line that uses a shared object may be taking a lock, inside which no rival could get in. So all up to the
    next such line lies ahead of it.
    """
    lines: dict[int, _Line] = {}
    section: dict[str, bool] = {}
    for line, touches in reversed(list(enumerate(walk.lines))):
        if ranks.keys().isdisjoint(touches):
            continue
        shared = {key: ranks[key] for key in touches if key in ranks}
        ahead = {key[1]: touches[key] > READ for key, rank in shared.items() if rank == CONFLICT}
        section |= {name: writes or section.get(name, False) for name, writes in ahead.items()}
        if SHARED in shared.values():
            ahead, section = section, {}
        lines[line] = _Line(min(shared.values()), ahead)
    return lines
