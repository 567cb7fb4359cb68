"""The scheduler without its C core: it switches between steps and guard lines, never inside ORT."""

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

_POLL_SECONDS = 0.005


def _always() -> bool:
    return True


@dataclass
class _Actor:
    index: int
    priority: int
    # Set while parked: whether it could go on.
    ready: Callable[[], bool] | None = None
    step: int = -1
    sites: list[Site] = field(default_factory=list)
    visits: Counter[Site] = field(default_factory=Counter)


class CoarseControl:
    controlled = True

    def __init__(self, schedule: Schedule, survey: bool, spin_seconds: float) -> None:
        self._actors = {thread: _Actor(thread, place) for place, thread in enumerate(schedule.order)}
        self._due = {(p.thread, p.step, p.at.site, p.at.nth): n for n, p in enumerate(schedule.preemptions)}
        self._survey = survey
        self._patience = spin_seconds
        self._turn = threading.Condition()
        self._mine = threading.local()
        self._absent = len(schedule.order)
        self._running: _Actor | None = None
        self._handed_at = 0.0
        self._lapses = 0
        self._switches: list[Switch] = []

    def Lock(self) -> Any:
        return _Lock(self)

    def Event(self) -> Any:
        return _Event(self)

    def enter(self, thread: int) -> None:
        self._mine.actor = self._actors[thread]
        with self._turn:
            self._absent -= 1
            self.wait_until(_always)
        start_tracing(self.point)

    def begin_step(self, thread: int, step: int) -> None:
        actor = self._actors[thread]
        actor.step, actor.sites, actor.visits = step, [], Counter()
        self.point(STEP_ENTRY)

    def point(self, site: Site) -> None:
        actor: _Actor | None = getattr(self._mine, "actor", None)
        if actor is None:
            return
        due = self._due.get((actor.index, actor.step, site, actor.visits[site]))
        actor.visits[site] += 1
        actor.sites.append(site)
        began = time.monotonic_ns()
        if due is not None:
            actor.priority = 1 + max(other.priority for other in self._actors.values())
        self.wait_until(_always)
        if due is not None:
            self._switches.append(Switch(due, describe_site(site, ()), began, time.monotonic_ns()))

    def wait_until(self, ready: Callable[[], bool]) -> bool:
        """Park until `ready` holds and it is our turn. False, at once, for a thread that is no actor."""
        actor: _Actor | None = getattr(self._mine, "actor", None)
        if actor is None:
            return False
        with self._turn:
            actor.ready = ready
            self._hand_on(actor)
            while actor.ready is not None:
                if not self._turn.wait(_POLL_SECONDS):
                    overdue = self._running if time.monotonic() - self._handed_at > self._patience else None
                    self._lapses += overdue is not None
                    self._hand_on(overdue)
        return True

    def _hand_on(self, giver: _Actor | None) -> None:
        if self._running is giver:
            self._running = None
        if self._running is not None or self._absent:
            return
        able = [actor for actor in self._actors.values() if actor.ready is not None and actor.ready()]
        if able:
            self._running = min(able, key=lambda actor: actor.priority)
            self._running.ready = None
            self._handed_at = time.monotonic()
            self._turn.notify_all()

    def end_step(self, call: Call) -> None:
        sites = self._actors[call.thread].sites
        call.path = sum(sites) % (1 << 63)
        call.sites = sites if self._survey else []

    def leave(self) -> None:
        stop_tracing()
        with self._turn:
            self._hand_on(self._mine.actor)
        self._mine.actor = None

    def report(self, history: History) -> None:
        history.lapses, history.switches = self._lapses, self._switches


class _Lock:
    def __init__(self, control: CoarseControl) -> None:
        self._control = control
        self._lock = threading.Lock()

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
