"""A command under `ortstress exec`: how it is run, and what one run of it showed."""

import enum
import functools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ortstress.model.sites import Site

# The constants in this file are as in scheduler/core/linux/program/exchange.h.
_FIRST_CALL_SITE, _CALL_PHASES = 16, 4
_TABLE = Path(__file__).parents[1] / "scheduler/core/linux/program/ort_calls.h"
THREAD_STARTS, CALL_BEGINS, CALL_USES, CALL_ENDS, POINT_PASSED, MEMORY_ACCESSED, THREAD_RUNS = range(1, 8)
WRITES, RELEASES, ALLOCATING, LOCKED, ATOMIC, TAKES_LOCK, CONTINUES = (1 << bit for bit in range(7))
RUNS = ("Run", "RunWithBinding", "RunAsync")
# A program may rightly give up once a thread has been slow for so long on the trial's clock: in a wait with a
# timeout, or in any other way.
_SLOW_FOR_A_TIMEOUT_NS, _SLOW_NS = 100_000_000, 2_000_000_000


class Phase(enum.IntEnum):
    BEFORE = 0
    INSIDE = 1
    AFTER = 2


class Rule(enum.IntEnum):
    RELEASED_IN_USE = 1
    USED_AFTER_RELEASE = 2
    SHARED_BINDING = 3
    SHARED_BUFFER = 4
    INPUT_CHANGED = 5
    EXIT_IN_RUN = 6


@functools.cache
def _functions() -> list[str]:
    return re.findall(r"CALL\((\w+),", _TABLE.read_text(encoding="utf-8"))


def is_call_site(site: int) -> bool:
    return _FIRST_CALL_SITE <= site < _FIRST_CALL_SITE + _CALL_PHASES * len(_functions())


def function_at(site: int) -> str:
    return _functions()[(site - _FIRST_CALL_SITE) // _CALL_PHASES]


def phase_at(site: int) -> Phase:
    return Phase(site % _CALL_PHASES)


def in_phase(site: int, phase: Phase) -> Site:
    """Another point of the same call."""
    return Site(site - site % _CALL_PHASES + phase)


@dataclass(frozen=True)
class CommandPlan:
    words: tuple[str, ...]
    folder: str
    # The process to schedule is the `nth` with this executable, and `library` is its ORT.
    executable: str = ""
    nth: int = 0
    library: str = ""
    # Why its threads are scheduled only at and inside ORT's calls. Empty if they are under whole control.
    only_calls: str = ""
    may_fork: bool = False
    # The paths of the controlled modules, by number.
    modules: tuple[str, ...] = ()
    # Of a plain run. The status is None if none ended.
    normal_status: int | None = 0
    has_ended_normally: bool = False
    plain_seconds: float = 0.0
    # What a Run takes on the trial's clock.
    run_ms: int = 1
    # What set-up saw that rules a pass out, and the kind and message of each gap that it saw.
    doubt: str = ""
    gaps: tuple[tuple[str, str], ...] = ()


class Event(NamedTuple):
    """exchange.h says what `value` and `detail` hold."""

    kind: int
    thread: int
    step: int
    site: Site
    value: int
    detail: int
    time: int


@dataclass
class Side:
    """One of the two threads of a misuse."""

    # -1 if it is not known, or the thread was not scheduled.
    thread: int
    # Empty if it was in none of ORT's functions.
    function: str
    # Each frame's library and offset, innermost first.
    frames: list[tuple[str, int]]


@dataclass
class Misuse:
    rule: Rule
    # The thread that completed it, and the other.
    later: Side
    earlier: Side


@dataclass
class CommandRecord:
    # Negative for a signal. None if ortstress or the scheduler ended it.
    status: int | None
    has_reached_ort: bool = True
    was_forked: bool = False
    runs: int = 0
    events: list[Event] = field(default_factory=list)
    has_all_events: bool = True
    misuse: Misuse | None = None
    # Calls of threads that were not scheduled.
    unscheduled_calls: int = 0
    # The time that passed while a preempted thread stood still, and the waits that ran out meanwhile.
    held_ns: int = 0
    held_timeouts: int = 0
    # In an audit: the stretches of code that were too long to follow, or -1 if no code can be followed here.
    unfollowed: int = 0
    # Why it could not be scheduled as was asked.
    problem: str = ""
    # As in "in Run", for a crash or a hang.
    whereabouts: str = ""

    @property
    def threads(self) -> int:
        """The program's own that were scheduled. Asynchronous runs count as one more."""
        sites = {event.site for event in self.events if event.kind == CALL_BEGINS}
        return sum(event.kind == THREAD_RUNS for event in self.events) + ("RunAsync" in map(function_at, sites))

    @property
    def may_give_up(self) -> bool:
        return self.held_ns >= (_SLOW_FOR_A_TIMEOUT_NS if self.held_timeouts else _SLOW_NS)
