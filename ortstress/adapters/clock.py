"""Shows the trial's clock to the user's code, and to every library that it calls."""

import ctypes
import functools
import gc
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from types import FrameType

from ortstress.adapters.world import OURS, here, world

_REAL = {name: getattr(time, name) for name in ("monotonic", "perf_counter", "time")}
_REAL_SLEEP = time.sleep
# So that a sleep of zero still comes after those who only let the others run.
_SHORTEST_SLEEP = 1e-6


class _Clock:
    def __init__(self) -> None:
        self.start()

    def start(self, stride: float = 0.0) -> None:
        """With a `stride`, each reading by the user's code also takes that long, as it may in a preempted thread."""
        self._origins = {name: read() for name, read in _REAL.items()}
        self._stride_ns = int(stride * 1e9)
        # By the code or its packages. The standard library reads it for its own ends, such as logging.
        self.was_read = False

    def seen_from(self, frame: FrameType, name: str) -> float | None:
        """What that clock shows to the code in the frame. None if that is the real time."""
        thread, file = here.thread, frame.f_code.co_filename
        if world.scheduler is None or file.startswith(OURS):
            return None
        if thread is None:
            # Its waits are real, so its clock must move by itself.
            return float(_REAL[name]() + world.seconds)
        is_users = world.label_of(file) is not None
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        self.was_read |= is_users or package not in sys.stdlib_module_names
        if is_users and self._stride_ns:
            thread.scheduler.core.sched_skip_time(self._stride_ns)
        return float(self._origins[name] + thread.scheduler.core.sched_read_clock() / 1e9)


clock = _Clock()


class _Reader:
    """Stands in for one of the functions of `time`. Like those, it does not bind as a method."""

    def __init__(self, name: str, real: Callable[[], float], per_second: int) -> None:
        self._name = name
        self._real = real
        self._per_second = per_second
        functools.update_wrapper(self, real)

    def __call__(self) -> float:
        seconds = clock.seen_from(sys._getframe(1), self._name) if world.scheduler else None
        if seconds is None:
            return self._real()
        return seconds if self._per_second == 1 else int(seconds * self._per_second)

    def __reduce__(self) -> str:
        return self._real.__name__


class _Sleep:
    def __init__(self) -> None:
        functools.update_wrapper(self, _REAL_SLEEP)

    def __call__(self, seconds: float) -> None:
        if here.thread is None or seconds < 0:
            _REAL_SLEEP(seconds)
        else:
            here.thread.sleep(max(seconds, _SHORTEST_SLEEP))

    def __reduce__(self) -> str:
        return "sleep"


def now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    return cls.fromtimestamp(clock.seen_from(sys._getframe(1), "time") or _REAL["time"](), tz)


def utcnow(cls: type[datetime]) -> datetime:
    return cls.fromtimestamp(clock.seen_from(sys._getframe(1), "time") or _REAL["time"](), UTC).replace(tzinfo=None)


def replace_clocks() -> None:
    for name, real in _REAL.items():
        setattr(time, name, _Reader(name, real, 1))
        setattr(time, f"{name}_ns", _Reader(name, getattr(time, f"{name}_ns"), 10**9))
    vars(time)["sleep"] = _Sleep()
    # These were imported before, and have kept the function under a name of their own.
    vars(threading)["_time"] = vars(subprocess)["_time"] = vars(queue)["time"] = time.monotonic
    # `datetime` reads the time in C, and refuses `setattr`. A subclass in its place would fail `isinstance`.
    (methods,) = gc.get_referents(vars(datetime))
    methods.update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
