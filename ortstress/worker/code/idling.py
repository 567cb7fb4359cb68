"""Idle spells: time passes between calls, so that a cache has expired, or a timer fires, just as the next ones come.

Time never jumps during a call. That would expire the call's own timeouts, which is no fault of the code.
"""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ortstress.data.steps import Idle
from ortstress.worker.code.guests import WAITING, Guest, Wait
from ortstress.worker.code.world import World, started

# A thread that keeps a fixed rate catches up on every period that it has missed.
_MAX_PERIODS = 10_000


@dataclass(frozen=True)
class Jump:
    seconds: float
    # So many pending timeouts expire, and are dealt with, before the one that is left to race with the calls.
    dealt_with: int

    def make(self, world: World, let_threads_rest: Callable[[], object]) -> None:
        """The threads are at rest. Later timeouts expire as ever, once nothing else can run."""
        pending = pending_timeouts()
        world.clock.skip_to(world.clock.elapsed + self.seconds)
        for wait in pending[: self.dealt_with]:
            wait.expire_now()
            let_threads_rest()
        for wait in pending[self.dealt_with : self.dealt_with + 1]:
            wait.expire_now()


def pending_timeouts() -> list[Wait]:
    """Of the started threads, the earliest first."""
    waits = [guest.waiting for guest in started[:]]
    timed = [wait for wait in waits if wait is not None and wait.is_pending and wait.deadline < math.inf]
    return sorted(timed, key=lambda wait: wait.deadline)


class Spells:
    """Those of one controlled trial. Threads that are idle at the same time share one."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._calls_in_progress = 0
        self._count = 0
        self._changes = ctypes.c_int()

    @contextmanager
    def during_call(self) -> Iterator[None]:
        self._calls_in_progress += 1
        try:
            yield
        finally:
            self._calls_in_progress -= 1
            self._changes.value += 1

    def idle(self, guest: Guest, action: Idle, dealt_with: int) -> Jump | None:
        """Returns after the next jump: with it, if this thread has made it."""
        count, guest.is_done = self._count, True
        while self._count == count:
            if self._wait() or self._calls_in_progress:
                continue
            jump = Jump(self._seconds_for(action, dealt_with), dealt_with)
            # So that the other idle threads wait without a timeout.
            with self.during_call():
                self._changes.value += 1
                jump.make(self._world, self._let_threads_rest)
                self._count += 1
            return jump
        return None

    def _wait(self) -> bool:
        """False once no other thread can run, and no call is in progress."""
        timeout = None if self._calls_in_progress else 0.0
        return self._world.control.wait_while(self._changes, self._changes.value, WAITING, timeout=timeout)

    def _let_threads_rest(self) -> None:
        self._world.control.wait_while(ctypes.c_int(), 0, WAITING, timeout=0.0)

    def _seconds_for(self, action: Idle, dealt_with: int) -> float:
        left = [max(wait.deadline - self._world.clock.elapsed, 1e-3) for wait in pending_timeouts()]
        seconds = min([action.duration, *(_MAX_PERIODS * each for each in left)])
        # Rounded up, so that trials which differ by a tick of the clock share their serial runs.
        return float(2 ** math.ceil(math.log2(max([1.0, seconds, *left[: dealt_with + 1]]))))
