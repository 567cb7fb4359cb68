"""The threads that are inside the user's code, and the one way in which they wait.

A process sets the code up only once, so all of this is the state of the process.
"""

import contextlib
import ctypes
import enum
import os
import sys
import threading
from collections.abc import Callable, Iterator
from time import monotonic_ns
from types import FrameType
from typing import Any

import ortstress
from ortstress.model.sites import Site, python_site
from ortstress.scheduler.binding import api
from ortstress.scheduler.scheduler import Scheduler

OURS = os.path.dirname(ortstress.__file__) + os.sep
WAITING = python_site("waiting in your code")
# A longer timeout counts as none, and a longer sleep as this long.
FOR_EVER = 1e6
# A thread that has timed out this often is looked at, to see whether its loop gets anywhere.
_MANY_TIMEOUTS = 100


class Sync(enum.Enum):
    """What a thread does with a lock, or with the end of another thread."""

    WAITS = enum.auto()
    # It looks, and goes on either way.
    TRIES = enum.auto()
    TAKES = enum.auto()
    RELEASES = enum.auto()
    STARTS = enum.auto()


class World:
    def __init__(self) -> None:
        # None outside a trial's own process, and in a load. Then everything is real.
        self.scheduler: Scheduler | None = None
        # The short name of a file of the user's, or None for any other.
        self.label_of: Callable[[str], str | None] = lambda file: None
        # While libraries are imported for later trials: the locks that they make are modelled too.
        self.is_preloading = False
        self.is_setting_up = True
        self.started: list[UserThread] = []
        self.errors: list[tuple[UserThread, BaseException]] = []
        # Whether a thread that the scheduler does not know has used the code's locks.
        self.has_unscheduled_thread = False
        # Called in a started thread: before its first line, and before it takes a lock.
        self.on_start: Callable[[UserThread], None] = lambda thread: None
        self.before_lock: Callable[[UserThread], None] = lambda thread: None
        # And before it hands something to the event loop with that id.
        self.before_handing_over: Callable[[UserThread, Site, int], None] = lambda thread, site, loop: None
        # Told of each use of a lock and of a thread's end, and of each thread that is started.
        self.on_sync: Callable[[Sync, object], None] = lambda how, subject: None
        # For a finding's story: when something happened to a call, the number of its thread, and words for it.
        self.events: list[tuple[int, int, str]] = []

    def note_event(self, thread: "UserThread", text: str) -> None:
        self.events.append((monotonic_ns(), thread.record.number, text))

    @property
    def seconds(self) -> float:
        """On the trial's clock."""
        return float(self.scheduler.core.sched_peek_clock()) / 1e9 if self.scheduler else 0.0


class _Here(threading.local):
    thread: "UserThread | None" = None


world, here = World(), _Here()


@contextlib.contextmanager
def acting_as(thread: "UserThread | None") -> Iterator[None]:
    previous, here.thread = here.thread, thread
    try:
        yield
    finally:
        here.thread = previous


def leave_child_process_alone() -> None:
    world.scheduler = here.thread = None


class Waitable:
    """Counts its changes, so that a waiter misses none."""

    def __init__(self) -> None:
        self.changes = ctypes.c_int()
        # Who must act before it changes, if that is known.
        self.holder: UserThread | None = None
        self.has_waiters = False

    def announce(self) -> None:
        self.changes.value += 1
        scheduler = world.scheduler
        if self.has_waiters and scheduler is not None and not (scheduler.controlled and here.thread):
            scheduler.core.sched_notice()


class UserThread:
    def __init__(self, scheduler: Scheduler, slot: int, name: str, is_caller: bool, function: str = "") -> None:
        self.scheduler = scheduler
        self.slot = slot
        self.record: Any = scheduler.record_of(slot)
        self.name = name
        # A thread of the program, or the one that sets up. The others were started by the code, to run `function`.
        self.is_caller = is_caller
        self.function = function
        self.ident = 0
        # It has made its last call, or its function has returned.
        self.is_done = False
        self.waits_on: Waitable | None = None
        # The coroutine whose end it waits for.
        self.awaits: Any = None
        # Whether it runs an event loop, and how many of its timeouts were those of a loop's selector.
        self.runs_loop = False
        self.loop_timeouts = self.early_loop_timeouts = 0
        self._timed_waits = 0
        self._counters: list[int] = []

    def wait(self, on: Waitable, seen: int, timeout: float | None = None, flags: int = 0) -> bool:
        """Until `on` has changed since `seen`. False if the time ran out first."""
        site, holder = WAITING, on.holder
        if timeout is not None:
            frame = users_frame(sys._getframe(1))
            site = _site_of(frame)
            flags |= api.COUNTS_UP if self._counts_up(frame) else 0
        self.waits_on, on.has_waiters = on, True
        try:
            return self.scheduler.wait_while(on.changes, seen, site, timeout, holder.slot if holder else -1, flags)
        finally:
            self.waits_on = None

    def wait_for(self, on: Waitable, attempt: Callable[[], bool], timeout: float | None) -> bool:
        """Tries again at every change of `on`."""
        deadline = None if timeout is None or timeout >= FOR_EVER else world.seconds + timeout
        while True:
            seen = on.changes.value
            if attempt():
                return True
            if not self.wait(on, seen, None if deadline is None else deadline - world.seconds):
                return attempt()

    def sleep(self, seconds: float, flags: int = 0) -> None:
        self.wait(Waitable(), 0, min(seconds, FOR_EVER), api.SLEEPS | flags)

    def _counts_up(self, frame: FrameType) -> bool:
        self._timed_waits += 1
        if self._timed_waits < _MANY_TIMEOUTS:
            return False
        earlier, self._counters = self._counters, [each for each in frame.f_locals.values() if type(each) is int]
        return earlier != self._counters


def users_frame(innermost: FrameType) -> FrameType:
    """The nearest one in the user's code. Without any, the nearest that is not ours."""
    frame: FrameType | None = innermost
    fallback = None
    while frame is not None:
        file = frame.f_code.co_filename
        if world.label_of(file) is not None:
            return frame
        if fallback is None and not file.startswith(OURS):
            fallback = frame
        frame = frame.f_back
    return fallback or innermost


def _site_of(frame: FrameType) -> Site:
    file = frame.f_code.co_filename
    return python_site(f"{world.label_of(file) or os.path.basename(file)}:{frame.f_lineno}")
