"""The threads that are inside the user's code, and how they wait.

Every wait of theirs comes down to `Guest.wait`. So it is known when all of them are waiting. Then the earliest
timeout expires at once, and if there is none, they are stuck.
"""

import _queue
import contextlib
import ctypes
import math
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING

from ortstress.data.sites import python_site
from ortstress.scheduler.control import Control

if TYPE_CHECKING:
    from ortstress.worker.code.world import World

WAITING = python_site("waiting in your code")
# A longer timeout counts as none.
_FOR_EVER = 1e6
# A caller with no timeout asks the scheduler for this one, and so learns when no thread can run.
_PARKED_SECONDS = 1000.0
# How often a thread that runs free looks whether all the others are waiting too.
_LOOK_SECONDS = 0.001


class Stuck(BaseException):
    """Unwinds a call that would never return."""


class Dismissed(SystemExit):
    """Ends a started thread whose trial is over."""


class _Here(threading.local):
    guest: "Guest | None" = None


here = _Here()


@contextlib.contextmanager
def acting_as(guest: "Guest | None") -> Iterator[None]:
    previous, here.guest = here.guest, guest
    try:
        yield
    finally:
        here.guest = previous


def stop_instruction_events() -> None:
    """Before tracing ends in this thread. Python 3.12 crashes in a frame that still asks for them."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        frame.f_trace_opcodes = False
        frame = frame.f_back


class Waitable:
    """Counts its changes, so that a waiter misses none."""

    def __init__(self) -> None:
        self.changes = ctypes.c_int()
        self.holder: Guest | None = None
        # Those that wait for it in real time. The scheduler watches `changes` for the others.
        self.sleepers: list[Guest] = []

    def announce(self) -> None:
        self.changes.value += 1
        for sleeper in self.sleepers[:]:
            sleeper.wake()


@dataclass(eq=False)
class Wait:
    on: Waitable
    seen: int
    # On the world's clock.
    deadline: float
    # The same in real time.
    real_deadline: float
    has_expired: bool = False

    def expire_now(self) -> None:
        """Its thread can run at once, where it would wait until no other can."""
        if self.is_pending:
            self.has_expired = True
            self.on.announce()

    @property
    def is_pending(self) -> bool:
        return self.on.changes.value == self.seen


class Guest:
    def __init__(self, world: "World", name: str, is_caller: bool) -> None:
        self.world = world
        self.name = name
        # A thread of the program, or the one that sets up. The others were started by the code.
        self.is_caller = is_caller
        self.ident = 0
        # Its number in the trial.
        self.index: int | None = None
        self.waiting: Wait | None = None
        self.is_done = False
        self.is_dismissed = False
        # It was started by a module that is not imported again.
        self.is_permanent = False
        # It is blocked in something that is not modelled, such as a socket.
        self.is_elsewhere = False
        # For a started thread: the control that it is to enter at its next wait, and the one that it has entered.
        self.invitation: Control | None = None
        self.entered: Control | None = None
        self._doorbell: _queue.SimpleQueue[None] = _queue.SimpleQueue()

    def wake(self) -> None:
        self._doorbell.put(None)

    def wait(self, on: Waitable, seen: int, deadline: float = math.inf) -> bool:
        """Until `on` has changed since `seen`. False once the deadline has passed."""
        wait = self.waiting = Wait(on, seen, deadline, monotonic() + deadline - self.world.clock.elapsed)
        if self.is_caller:
            self.world.release_held_threads()
        try:
            while True:
                self.accept_invitation()
                if self.is_dismissed:
                    raise Dismissed
                if self.is_caller and self.world.blockages:
                    raise Stuck
                if not wait.is_pending:
                    return not wait.has_expired
                is_controlled = self.world.control.current_thread() is not None
                is_due = self._park(wait) if is_controlled else self._sleep(wait)
                if is_due and self.world.expire(wait):
                    return False
        finally:
            self.waiting = None

    def sleep(self, seconds: float) -> None:
        deadline, alarm = self.world.clock.elapsed + seconds, Waitable()
        while self.wait(alarm, alarm.changes.value, deadline):
            pass

    def invite(self, control: Control) -> None:
        self.index = control.adopt()
        self.invitation = None if self.index is None else control
        self.wake()

    def accept_invitation(self) -> None:
        if self.invitation is not None and self.index is not None:
            self.leave_control()
            self.entered, self.invitation = self.invitation, None
            self.entered.enter(self.index)
            self.world.trace(self, sys._getframe())

    def leave_control(self) -> None:
        if self.entered is not None:
            stop_instruction_events()
            self.entered.leave()
            self.entered = None

    def _park(self, wait: Wait) -> bool:
        control = self.world.control
        timeout: float | None = max(0.0, wait.deadline - self.world.clock.elapsed)
        if wait.deadline == math.inf:
            timeout = _PARKED_SECONDS if self.is_caller else None
        has_changed = control.wait_while(wait.on.changes, wait.seen, WAITING, timeout=timeout)
        return not has_changed and control.current_thread() is not None and self.world.is_next(wait)

    def _sleep(self, wait: Wait) -> bool:
        self.leave_control()
        world, began = self.world, monotonic()
        has_patience = wait.deadline == math.inf and (world.keeps_real_time or not self.is_caller)
        wait.on.sleepers.append(self)
        try:
            while wait.is_pending:
                with contextlib.suppress(_queue.Empty):
                    self._doorbell.get(timeout=None if has_patience else world.nap(wait, _LOOK_SECONDS))
                    return False
                if world.is_due(self, wait, monotonic() - began):
                    return True
            return False
        finally:
            wait.on.sleepers.remove(self)


def wait_for(guest: Guest, on: Waitable, attempt: Callable[[], bool], timeout: float | None) -> bool:
    """Tries again at every change of `on`."""
    is_timed = timeout is not None and timeout < _FOR_EVER
    deadline = guest.world.clock.elapsed + (timeout or 0.0) if is_timed else math.inf
    while True:
        seen = on.changes.value
        if attempt():
            return True
        if not guest.wait(on, seen, deadline):
            return attempt()
