"""Keeps a controlled trial's threads on one core.

Only one of them runs at a time, so a second core adds nothing but wake-ups and cold caches.
"""

import contextlib
import ctypes
import os
import sys
import time

from ortstress.data.plan import CPU, Plan
from ortstress.data.trial import Trial
from ortstress.worker.threads import ActorThreads

# Then the kernel chooses again, so a core that has become busy is left.
_STAY_SECONDS = 0.1


def suits_one_core(plan: Plan, trial: Trial) -> bool:
    """A thread that ORT, a provider or a custom operator starts would inherit the core, and keep it."""
    is_plain = all(session.provider == CPU and not session.custom_ops for session in plan.sessions.values())
    return trial.schedule is not None and is_plain and not plan.uses_pool


class OneCore:
    def __init__(self, threads: ActorThreads) -> None:
        self._threads = threads
        self._since: float | None = None
        self._cores: set[int] = set()
        # A scheduling policy that the user chose is left alone.
        self._is_usable = sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER
        self._libc = ctypes.CDLL(None)

    def enter(self) -> None:
        if self._is_usable and self._since is None:
            self._since, self._cores = time.monotonic(), os.sched_getaffinity(0)
            # A woken batch thread waits for its waker to sleep, where another would only find the GIL taken.
            self._place({max(0, self._libc.sched_getcpu())}, os.SCHED_BATCH)

    def leave(self) -> None:
        if self._since is not None:
            self._since = None
            self._place(self._cores, os.SCHED_OTHER)

    def leave_if_due(self) -> None:
        if self._since is not None and time.monotonic() - self._since > _STAY_SECONDS:
            self.leave()

    def _place(self, cores: set[int], policy: int) -> None:
        with contextlib.suppress(OSError):  # a sandbox may refuse, which costs only speed
            for thread in (0, *self._threads.native_ids):
                os.sched_setaffinity(thread, cores)
        with contextlib.suppress(OSError):
            for thread in (0, *self._threads.native_ids):
                os.sched_setscheduler(thread, policy, os.sched_param(0))
