"""Idle spells: time passes between calls, so that a cache has expired, or a timer fires, just as the next ones come.

Time never jumps during a call. That would expire the call's own timeouts, which is no fault of the code.
"""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic_ns

from ortstress.data.steps import Idle
from ortstress.worker.code.guests import WAITING, Guest, Wait
from ortstress.worker.code.world import World, started

# Longer than most caches keep their entries.
_LONG_SECONDS = 7200.0
# A thread that keeps a fixed rate catches up on every period that it has missed.
_MAX_PERIODS = 1000


@dataclass(frozen=True)
class Jump:
    seconds: float
    # So many pending timeouts expire, and are dealt with, before the one that is left to race with the calls.
    dealt_with: int

    def make(self, world: World, let_threads_rest: Callable[[], object]) -> None:
        """The threads are at rest. Later timeouts expire as ever, once nothing else can run."""
        world.clock.skip_to(world.clock.elapsed + self.seconds)
        pending = [wait for wait in pending_timeouts() if wait.deadline <= world.clock.elapsed]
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
        # Each with the time at which it was made.
        self.jumps: list[tuple[int, Jump]] = []
        self.had_timers = False
        self._world = world
        self._calls_in_progress = 0
        self._changes = ctypes.c_int()

    @contextmanager
    def during_call(self) -> Iterator[None]:
        self._calls_in_progress += 1
        try:
            yield
        finally:
            self._calls_in_progress -= 1
            self._changes.value += 1

    def idle(self, guest: Guest, action: Idle, dealt_with: int) -> int:
        """Returns after the next jump, with its time."""
        count, guest.is_done = len(self.jumps), True
        while len(self.jumps) == count:
            # It times out only when no other thread can run.
            timeout = None if self._calls_in_progress else 0.0
            if not self._world.control.wait_while(self._changes, self._changes.value, WAITING, timeout=timeout):
                self._jump(action, dealt_with)
        return self.jumps[count][0]

    def _jump(self, action: Idle, dealt_with: int) -> None:
        if self._calls_in_progress:
            return  # one has begun during the wait, and waits too
        left = [wait.deadline - self._world.clock.elapsed for wait in pending_timeouts()]
        jump = Jump(_long_enough(left, dealt_with) if action.duration is None else action.duration, dealt_with)
        self.had_timers |= bool(left)
        with self.during_call():  # or another idle thread might make a second one meanwhile
            began = monotonic_ns()
            jump.make(self._world, lambda: self._world.control.wait_while(ctypes.c_int(), 0, WAITING, timeout=0.0))
            self.jumps.append((began, jump))


def _long_enough(timeouts: Sequence[float], dealt_with: int) -> float:
    affordable = min([_LONG_SECONDS, *(_MAX_PERIODS * each for each in timeouts)])
    # Rounded up, so that trials which differ by a tick of the clock share their serial runs.
    return float(2 ** math.ceil(math.log2(max([1.0, affordable, *timeouts[: dealt_with + 1]]))))
