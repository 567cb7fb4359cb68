"""Reads, from the events of one run of a command, the places at which a thread is worth holding."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ortstress.model import command
from ortstress.model.command import Event, Phase, in_phase
from ortstress.model.history import History
from ortstress.model.sites import ORT_MODULE, STEP_ENTRY, module_of
from ortstress.model.trial import Position

# Ranks, from the likeliest to show a fault. At CONFLICT, another thread later releases or writes what a call uses.
CONFLICT, RUN, WINDOW, OTHER, REMOTE = 0, 1, 2, 4, 6
# It is added once the other threads have done all that they are known to do.
ALONE = 6
# The passes of one instruction in one step that count as different places.
_MOST_PASSES = 3


class Hold(NamedTuple):
    thread: int
    step: int
    at: Position
    rank: int
    # The same wherever and whenever this code is passed.
    place: Hashable
    # The event that it was made from.
    event: Event


def holds_in(history: History) -> list[Hold]:
    """In the order in which they were passed. Those before the run's last preemption are left out."""
    assert history.command is not None
    events = history.command.events
    since = max((switch.begin for switch in history.switches), default=0)
    first = next((index for index, event in enumerate(events) if event.time > since), len(events))
    last_of = {event.thread: index for index, event in enumerate(events)}
    if not any(last_of) and not any(event.kind == command.THREAD_STARTS for event in events):
        return []
    last_of_others = {
        thread: max((last_of[other] for other in last_of if other != thread), default=-1) for thread in last_of
    }
    found = sorted([*_at_calls_and_points(events), *_at_shared_memory(events)], key=lambda pair: pair[0])
    return [
        hold._replace(rank=hold.rank + ALONE) if index > last_of_others[hold.thread] else hold
        for index, hold in found
        if index >= first
    ]


def _at_calls_and_points(events: Sequence[Event]) -> Iterator[tuple[int, Hold]]:
    visits: Counter[tuple[int, int, int]] = Counter()
    # By thread: its latest call. By object or buffer, then by thread: the latest call that used it, and how.
    calls: dict[int, tuple[int, Hold]] = {}
    uses: dict[int, dict[int, tuple[int, Hold, int]]] = defaultdict(dict)
    for index, event in enumerate(events):
        kind, thread, step, site, value, detail, _ = event
        if kind == command.THREAD_RUNS:
            yield index, Hold(thread, 0, Position(), RUN, ("start", thread), event)
        elif kind == command.POINT_PASSED and module_of(site) == ORT_MODULE:
            yield index, Hold(thread, step, Position(site), REMOTE, site, event)
        elif kind == command.POINT_PASSED:
            rank = OTHER if detail & command.ALLOCATING else WINDOW
            yield index, Hold(thread, step, Position(site, visits[thread, step, site]), rank, site, event)
            visits[thread, step, site] += 1
        elif kind == command.CALL_BEGINS:
            nth = visits[thread, step, site]
            visits[thread, step, site] += 1
            for phase, rank in _ranks_in(command.function_at(site)):
                at = Position(in_phase(site, phase), nth)
                yield index, Hold(thread, step, at, rank, (at.site, value), event)
            inside = Position(in_phase(site, Phase.INSIDE), nth)
            calls[thread] = index, Hold(thread, step, inside, CONFLICT, (site, value), event)
        elif kind == command.CALL_USES and thread in calls:
            for other, (began, earlier, earlier_detail) in uses[value].items():
                if other != thread and (detail or earlier_detail):
                    yield began, earlier._replace(place=(earlier.place, calls[thread][1].place))
            uses[value][thread] = *calls[thread], detail


def _ranks_in(function: str) -> list[tuple[Phase, int]]:
    if function in command.RUNS:
        return [(Phase.INSIDE, RUN), (Phase.AFTER, WINDOW), (Phase.BEFORE, WINDOW)]
    if function.startswith(("CreateSession", "ReleaseSession")) and not function.endswith("Options"):
        return [(Phase.INSIDE, WINDOW), (Phase.BEFORE, OTHER), (Phase.AFTER, OTHER)]
    return [(Phase.BEFORE, OTHER)]


def _at_shared_memory(events: Sequence[Event]) -> Iterator[tuple[int, Hold]]:
    """Before each access to a word that another thread touches too, if one of the two writes."""
    accesses = [(index, event) for index, event in enumerate(events) if event.kind == command.MEMORY_ACCESSED]
    started_at = {event.value: index for index, event in enumerate(events) if event.kind == command.THREAD_STARTS}
    # By word, then by thread: when it last wrote there, or -1.
    writes: dict[int, dict[int, int]] = defaultdict(dict)
    for index, event in accesses:
        by_thread = writes[event.value >> 3]
        by_thread[event.thread] = index if event.detail & command.WRITES else by_thread.get(event.thread, -1)
    passes: Counter[tuple[int, int, int]] = Counter()
    for index, event in accesses:
        _, thread, step, site, address, detail, _ = event
        passes[thread, step, site] += not detail & command.CONTINUES
        # What a thread did before it started another is in order with all that the other does.
        if any(
            other != thread
            and index > started_at.get(other, -1)
            and (detail & command.WRITES or wrote_at > started_at.get(thread, -1))
            for other, wrote_at in writes[address >> 3].items()
        ):
            count = passes[thread, step, site]
            at = Position(STEP_ENTRY, address=site, passes=count)
            yield index, Hold(thread, step, at, _rank_of_access(detail), (site, min(count, _MOST_PASSES)), event)


def _rank_of_access(detail: int) -> int:
    if detail & command.TAKES_LOCK:
        return RUN
    return OTHER if detail & command.LOCKED else WINDOW
