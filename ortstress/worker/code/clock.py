"""Time as the user's code sees it. Waits that are skipped count as time that has passed."""

import ctypes
import functools
import gc
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from time import monotonic
from types import FrameType

import ortstress
from ortstress.worker.code.guests import Guest, here

_REAL = {name: getattr(time, name) for name in ("monotonic", "perf_counter", "time")}
# They compute what is left of a timeout, and must agree with the waits that they make.
# By their paths, since `sched` must be imported only after its clock and its sleep have been replaced.
_WAITING_LIBRARIES = tuple(
    os.path.join(os.path.dirname(threading.__file__), name)
    for name in ("threading.py", "queue.py", "sched.py", os.path.join("concurrent", "futures"))
)
_OURS = os.path.dirname(ortstress.__file__) + os.sep
# The nth reading of a virtual clock moves it on by n times this, so that a loop which watches it soon ends.
_TICK_SECONDS = 1e-6


class Clock:
    """A virtual one moves only when it is read or a wait expires, so that a schedule repeats."""

    def __init__(self, is_virtual: bool, stride: float = 0.0) -> None:
        """With a `stride`, each reading also takes that long, as it may in a thread that is preempted."""
        self.is_virtual = is_virtual
        self.skipped = 0.0
        # By the code or its packages. The standard library reads it for its own ends, such as logging.
        self.was_read = False
        self._stride = stride
        self._origins = {name: read() for name, read in _REAL.items()}
        self._readings = 0
        self._ticked = 0.0

    @property
    def elapsed(self) -> float:
        passed = self._ticked if self.is_virtual else monotonic() - self._origins["monotonic"]
        return passed + self.skipped

    def skip_to(self, moment: float) -> None:
        self.skipped += max(0.0, moment - self.elapsed)

    def read(self, name: str, stride: bool) -> float:
        if not self.is_virtual:
            return float(_REAL[name]() + self.skipped)
        self._readings += 1
        self._ticked += self._readings * _TICK_SECONDS + (self._stride if stride else 0.0)
        return float(self._origins[name] + self.elapsed)


class _Reader:
    """Stands in for one of the functions of `time`. Like those, it does not bind as a method."""

    def __init__(self, name: str, real: Callable[[], float], per_second: int) -> None:
        self._name = name
        self._real = real
        self._per_second = per_second
        functools.update_wrapper(self, real)

    def __call__(self) -> float:
        seconds = _seen_from(sys._getframe(1), self._name) if here.guest else None
        if seconds is None:
            return self._real()
        return seconds if self._per_second == 1 else int(seconds * self._per_second)


def has_modelled_time(guest: Guest, file: str) -> bool:
    """For the code in that file. A library's time stays real: it may be waiting for something outside the process."""
    return guest.world.label_of(file) is not None or file.startswith(_WAITING_LIBRARIES)


def _seen_from(frame: FrameType, name: str) -> float | None:
    """What that clock shows to the code in the frame. None if that is the real time."""
    guest, caller = here.guest, frame.f_code.co_filename
    if guest is None or caller.startswith(_OURS):
        return None
    clock, is_users = guest.world.clock, guest.world.label_of(caller) is not None
    clock.was_read |= is_users or frame.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names
    if has_modelled_time(guest, caller):
        return clock.read(name, stride=is_users)
    return float(_REAL[name]() + clock.skipped)


def now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    return cls.fromtimestamp(_seen_from(sys._getframe(1), "time") or _REAL["time"](), tz)


def utcnow(cls: type[datetime]) -> datetime:
    return cls.fromtimestamp(_seen_from(sys._getframe(1), "time") or _REAL["time"](), UTC).replace(tzinfo=None)


def replace_clocks() -> None:
    for name, real in _REAL.items():
        setattr(time, name, _Reader(name, real, 1))
        setattr(time, f"{name}_ns", _Reader(name, getattr(time, f"{name}_ns"), 10**9))
    vars(threading)["_time"] = vars(queue)["time"] = time.monotonic
    # `datetime` reads the time in C, and refuses `setattr`. A subclass in its place would fail `isinstance`.
    (methods,) = gc.get_referents(vars(datetime))
    methods.update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
