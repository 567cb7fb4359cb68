"""Keeps a controlled trial's threads on one core.

Only one of them runs at a time, so a second core adds nothing but wake-ups and cold caches.
"""

import contextlib
import ctypes
import os
import sys
import time
from collections.abc import Sequence

from ortstress.model.trial import Trial
from ortstress.workers.context import PlanContext
from ortstress.workers.threads import ActorThreads

# Then the kernel chooses again, so a core that has become busy is left.
_STAY_SECONDS = 0.1
_libc = ctypes.CDLL(None)


def suits_one_core(context: PlanContext, trial: Trial) -> bool:
    """Not where threads run free beside the trial's, as a pool's or a provider's do."""
    plan = context.plan
    is_plain = all(provider.is_orts_own for provider in plan.providers) and not plan.uses_pool
    # On its first run, a custom operator may size a pool of its own by the cores that it sees.
    is_settled = context.warm or not plan.process.custom_ops
    return trial.schedule is not None and is_plain and is_settled


def _may_choose_policy() -> bool:
    """A scheduling policy that the user chose is left alone."""
    return sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER


def _place(threads: Sequence[int], cores: set[int], policy: int) -> None:
    with contextlib.suppress(OSError):  # a sandbox may refuse, which costs only speed
        for thread in threads:
            os.sched_setscheduler(thread, policy, os.sched_param(0))
            os.sched_setaffinity(thread, cores)


def stay_on_this_core(threads: Sequence[int] = (0,)) -> None:
    """The threads that these start stay there too."""
    if _may_choose_policy():
        # A woken batch thread waits for its waker to sleep, where another would only find the GIL taken.
        _place(threads, {max(0, _libc.sched_getcpu())}, os.SCHED_BATCH)


class OneCore:
    def __init__(self, threads: ActorThreads) -> None:
        self._threads = threads
        self._since: float | None = None
        self._cores: set[int] = set()

    def enter(self) -> None:
        if self._since is None and _may_choose_policy():
            self._since, self._cores = time.monotonic(), os.sched_getaffinity(0)
            stay_on_this_core([0, *self._threads.native_ids])

    def leave(self) -> None:
        if self._since is not None:
            self._since = None
            for thread in map(int, os.listdir("/proc/self/task")):
                # Also those that a custom operator has started meanwhile. One may have ended since.
                with contextlib.suppress(OSError):
                    if os.sched_getscheduler(thread) == os.SCHED_BATCH:
                        _place([thread], self._cores, os.SCHED_OTHER)

    def leave_if_due(self) -> None:
        if self._since is not None and time.monotonic() - self._since > _STAY_SECONDS:
            self.leave()
