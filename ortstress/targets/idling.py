"""The `idle` step: the clock jumps between calls, so that a cache has expired, or a timer fires, as the next ones come.

It never jumps during a call. That would expire all the call's own deadlines at once, which is no fault of the code.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic_ns

from ortstress.adapters.world import WAITING, world
from ortstress.model.steps import Idle
from ortstress.scheduler.binding import api
from ortstress.scheduler.scheduler import Scheduler
from ortstress.targets.background import pending_timeouts
from ortstress.targets.judging.observations import Jump, Observed, Request

# Longer than most caches keep their entries.
_LONG_SECONDS = 7200.0
# A thread that keeps a fixed rate catches up on every period that it has missed.
_MAX_PERIODS = 1000


def make_jump(scheduler: Scheduler, jump: Jump) -> None:
    """The threads are at rest. Later timeouts expire as ever, once nothing else can run."""
    scheduler.core.sched_skip_time(int(jump.seconds * 1e9))
    overdue = [thread for deadline, thread in pending_timeouts() if deadline <= world.seconds]
    for place, thread in enumerate(overdue[: jump.dealt_with + 1]):
        scheduler.core.sched_expire(thread.slot)
        if place < jump.dealt_with:
            scheduler.core.sched_rest(api.NO_TIMERS)


class Jumps:
    """Those of one controlled trial. Threads that are idle at the same time share one."""

    def __init__(self, scheduler: Scheduler) -> None:
        # Each with the time at which it was made.
        self.made: list[tuple[int, Jump]] = []
        self.had_timers = False
        self._scheduler = scheduler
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

    def idle(self, action: Idle, dealt_with: int) -> int:
        """Returns after the next jump, with its time."""
        count, changes = len(self.made), self._changes
        while len(self.made) == count:
            # It times out only when no other thread can run.
            timeout = None if self._calls_in_progress else 0.0
            if not self._scheduler.wait_while(changes, changes.value, WAITING, timeout, flags=api.IDLES | api.YIELDS):
                self._jump(action, dealt_with)
        return self.made[count][0]

    def _jump(self, action: Idle, dealt_with: int) -> None:
        if self._calls_in_progress:
            return  # one has begun during the wait, and waits too
        left = [deadline - world.seconds for deadline, _ in pending_timeouts()]
        jump = Jump(_long_enough(left, dealt_with) if action.duration is None else action.duration, dealt_with)
        self.had_timers |= bool(left)
        with self.during_call():  # or another idle thread might make a second one meanwhile
            began = monotonic_ns()
            make_jump(self._scheduler, jump)
            self.made.append((began, jump))

    def as_observed(self) -> Iterator[Observed]:
        """A timer may have done its work at any time up to the next jump."""
        ends = [*(when for when, _ in self.made[1:]), monotonic_ns()]
        for (when, jump), end in zip(self.made, ends, strict=False):
            passing, timer = Request.for_jump(jump)
            yield Observed(passing, None, begin=when, end=when)
            yield Observed(timer, None, begin=when, end=end)


def _long_enough(timeouts: Sequence[float], dealt_with: int) -> float:
    affordable = min([_LONG_SECONDS, *(_MAX_PERIODS * each for each in timeouts)])
    # Rounded up, so that trials which differ by a tick of the clock share their serial runs.
    return float(2 ** math.ceil(math.log2(max([1.0, affordable, *timeouts[: dealt_with + 1]]))))
