"""The scheduler without its C core: it switches between steps and lines of Python, never inside ORT.

It parks on bare locks, since `threading`'s are modelled while a thread is in the user's code.
"""

import _thread
import ctypes
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ortstress.data.history import Call, History, Switch
from ortstress.data.sites import STEP_ENTRY, Site, describe_site
from ortstress.data.trial import Schedule
from ortstress.scheduler.control import LOCK_SITE, UNLOCK_SITE
from ortstress.scheduler.python_points import start_tracing, stop_tracing

# How often a parked thread looks whether the running one is stuck.
_POLL_SECONDS = 0.005


def _always() -> bool:
    return True


def _closed_gate() -> _thread.LockType:
    gate = _thread.allocate_lock()
    gate.acquire()
    return gate


@dataclass(eq=False)
class _Thread:
    index: int
    priority: int
    # Set while parked: whether it could go on.
    ready: Callable[[], bool] | None = None
    # When its wait times out: in virtual time, and in real time for when a thread is adrift.
    deadline: float = math.inf
    real_deadline: float = math.inf
    # It ran too long without a point, and the others were let go on.
    is_adrift: bool = False
    gate: _thread.LockType = field(default_factory=_closed_gate)
    step: int = 0
    sites: list[Site] = field(default_factory=list)
    visits: Counter[Site] = field(default_factory=Counter)


class CoarseControl:
    controlled = True

    def __init__(self, schedule: Schedule, survey: bool, spin_seconds: float) -> None:
        self._threads = {thread: _Thread(thread, place) for place, thread in enumerate(schedule.order)}
        self._program_size = len(schedule.order)
        self._due = {(p.thread, p.step, p.at.site, p.at.nth): n for n, p in enumerate(schedule.preemptions)}
        self._survey = survey
        self._patience = spin_seconds
        self._mine = threading.local()
        self._switches: list[Switch] = []
        # Guards the fields below, and each thread's `ready`.
        self._table = _thread.allocate_lock()
        # Of the program's threads: those that have not yet entered, and those that have not yet left.
        self._absent = self._remaining = len(schedule.order)
        self._running: _Thread | None = None
        self._handed_at = 0.0
        self._virtual_time = 0.0
        self._lapses = 0

    def Lock(self) -> Any:
        return _Lock(self)

    def Event(self) -> Any:
        return _Event(self)

    def adopt(self) -> int | None:
        with self._table:
            index = len(self._threads)
            # It stands in line from now on, however long it takes to arrive.
            self._threads[index] = _Thread(index, self._last_priority() + 1, _always)
        return index

    def cancel(self, thread: int) -> None:
        with self._table:
            self._threads[thread].ready = None

    def current_thread(self) -> int | None:
        me = self._me()
        return None if me is None else me.index

    def enter(self, thread: int) -> None:
        me = self._mine.thread = self._threads[thread]
        if thread < self._program_size:
            with self._table:
                self._absent -= 1
                me.ready = _always
                self._hand_on(None)
        self._await_turn(me)
        start_tracing(self.point)

    def begin_step(self, thread: int, step: int) -> None:
        me = self._threads[thread]
        me.step, me.sites, me.visits = step, [], Counter()
        self.point(STEP_ENTRY)

    def point(self, site: Site) -> None:
        me = self._me()
        if me is None:
            return
        due = self._due.get((me.index, me.step, site, me.visits[site]))
        me.visits[site] += 1
        me.sites.append(site)
        began = time.monotonic_ns()
        if due is not None:
            me.priority = self._last_priority() + 1
        self.wait_until(_always)
        if due is not None:
            self._switches.append(Switch(due, describe_site(site, ()), began, time.monotonic_ns()))

    def wait_while(
        self,
        word: ctypes.c_int,
        value: int,
        site: Site,
        *,
        timeout: float | None = None,
        holder: ctypes.c_int | None = None,
    ) -> bool:
        self.wait_until(lambda: word.value != value, timeout)
        return word.value != value or self._me() is None

    def wait_until(self, ready: Callable[[], bool], timeout: float | None = None) -> bool:
        """Parks until its turn comes and `ready` holds, or it times out. False, at once, for a free thread."""
        me = self._me()
        if me is None:
            return False
        with self._table:
            if not self._remaining:
                return False
            seconds = math.inf if timeout is None else timeout
            me.deadline, me.real_deadline = self._virtual_time + seconds, time.monotonic() + seconds
            me.ready, me.is_adrift = ready, False
            self._hand_on(me)
        self._await_turn(me)
        return True

    def end_step(self, call: Call) -> None:
        sites = self._threads[call.thread].sites
        call.path = sum(sites) % (1 << 63)
        call.sites = sites if self._survey else []

    def leave(self) -> None:
        stop_tracing()
        me, self._mine.thread = self._mine.thread, None
        with self._table:
            me.is_adrift = False
            if me.index < self._program_size:
                self._remaining -= 1
            if self._remaining:
                self._hand_on(me)
                return
            for parked in self._parked():
                parked.ready = None
                parked.gate.release()

    def report(self, history: History) -> None:
        history.lapses, history.switches = self._lapses, self._switches

    def _me(self) -> _Thread | None:
        return getattr(self._mine, "thread", None) if self._remaining else None

    def _last_priority(self) -> int:
        return max((thread.priority for thread in self._threads.values()), default=0)

    def _parked(self) -> list[_Thread]:
        return [thread for thread in self._threads.values() if thread.ready is not None]

    def _await_turn(self, me: _Thread) -> None:
        began = time.monotonic()
        while self._remaining and not me.gate.acquire(timeout=backed_off(_POLL_SECONDS, began, 0.25)):
            with self._table:
                overdue = self._running if time.monotonic() - self._handed_at > self._patience else None
                if overdue is not None:
                    overdue.is_adrift = True
                    self._lapses += 1
                self._hand_on(overdue)

    def _hand_on(self, giver: _Thread | None) -> None:
        if self._running is giver:
            self._running = None
        if self._running is not None or self._absent:
            return
        able = [thread for thread in self._parked() if thread.ready is not None and thread.ready()]
        chosen = min(able, key=lambda thread: thread.priority) if able else self._time_out()
        if chosen is not None:
            self._running, chosen.ready, self._handed_at = chosen, None, time.monotonic()
            chosen.gate.release()

    def _time_out(self) -> _Thread | None:
        first = min(self._parked(), key=lambda thread: (thread.deadline, thread.priority), default=None)
        if first is None or first.deadline == math.inf:
            return None
        if any(thread.is_adrift for thread in self._threads.values()) and time.monotonic() < first.real_deadline:
            return None
        self._virtual_time = first.deadline
        return first


def backed_off(shortest: float, began: float, longest: float) -> float:
    """A pause between looks that grows with the wait, or the watchdog would take the looking for work."""
    return min(longest, max(shortest, (time.monotonic() - began - 1) / 20))


class _Lock:
    def __init__(self, control: CoarseControl) -> None:
        self._control = control
        self._lock = _thread.allocate_lock()

    def __enter__(self) -> None:
        self._control.point(LOCK_SITE)
        while not self._lock.acquire(blocking=False):
            if not self._control.wait_until(lambda: not self._lock.locked()):
                self._lock.acquire()
                return

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        self._control.point(UNLOCK_SITE)


class _Event(threading.Event):
    def __init__(self, control: CoarseControl) -> None:
        super().__init__()
        self._control = control

    def wait(self, timeout: float | None = None) -> bool:
        return self._control.wait_until(self.is_set) or super().wait(timeout)
