"""The binding to the C core."""

import ctypes
import functools
import platform
import sys
import threading
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from pathlib import Path
from typing import Any

from ortstress.data.history import Acquisition, Call, History, Switch
from ortstress.data.sites import describe_site
from ortstress.data.trial import Schedule
from ortstress.scheduler.control import LOCK_SITE, UNLOCK_SITE
from ortstress.scheduler.python_points import start_tracing, stop_tracing

# As in core.h.
_MAX_HELD, _MAX_ACQUISITIONS, MAX_WALK = 8, 512, 2048
_MAX_SURVEYED_SITES = 1 << 17


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names.split()]


class _Preemption(ctypes.Structure):
    _fields_ = (
        *_integers("thread step site nth address instructions seen parked_at parked_ns resumed_ns walked"),
        ("walk", POINTER(c_int64)),
    )


class _Acquisition(ctypes.Structure):
    _fields_ = (*_integers("thread lock site count"), ("held", c_int64 * _MAX_HELD))


class _StepRecord(ctypes.Structure):
    _fields_ = (
        *_integers("path points held_count"),
        ("held_sites", c_int64 * _MAX_HELD),
        ("capacity", c_int64),
        ("sites", POINTER(c_int64)),
    )


class CoreUnavailable(Exception):
    pass


@functools.cache
def open_core() -> ctypes.CDLL:
    if (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"):
        raise CoreUnavailable("control inside ORT needs Linux on x86-64, with glibc")
    path = next(Path(__file__).parent.glob("_core*.so"), None)
    if path is None:
        raise CoreUnavailable("the C core was not built; install a C compiler and reinstall ortstress")
    try:
        core = ctypes.CDLL(str(path))
    except OSError as error:
        raise CoreUnavailable(f"the C core does not load ({error}); reinstall ortstress") from error
    for name, arguments in {
        "attach": [c_char_p],
        "install": [c_void_p],
        "begin": [c_int64, c_void_p, c_void_p, c_int64, c_int64],
        "enter": [c_int64, c_void_p],
        "begin_step": [c_int64],
        "point": [c_int64],
        "await_word": [c_void_p, c_int64],
        "lock": [c_void_p, c_int64],
        "unlock": [c_void_p, c_int64],
    }.items():
        getattr(core, f"sched_{name}").argtypes = arguments
    return core


def take_control(libraries: Sequence[str]) -> None:
    core = open_core()
    for library in libraries:
        if core.sched_attach(library.encode()):
            raise CoreUnavailable(f"this system does not let {Path(library).name} be patched in memory")
    core.sched_install(ctypes.cast(ctypes.pythonapi.PyGILState_Check, c_void_p))


class _Lock:
    """A real pthread mutex, so that the core sees its owner as it sees ORT's."""

    def __init__(self, core: ctypes.CDLL) -> None:
        self._core = core
        self._mutex = (c_int64 * 5)()

    def __enter__(self) -> None:
        self._core.sched_lock(self._mutex, LOCK_SITE)

    def __exit__(self, *exception: object) -> None:
        self._core.sched_unlock(self._mutex, UNLOCK_SITE)


class _Event:
    def __init__(self, core: ctypes.CDLL) -> None:
        self._core = core
        self._word = (ctypes.c_int * 1)()
        self._for_free_threads = threading.Event()

    def set(self) -> None:
        self._word[0] = 1
        self._for_free_threads.set()

    def wait(self) -> None:
        if not self._core.sched_await_word(self._word, 0):
            self._for_free_threads.wait()


class NativeControl:
    controlled = True

    def __init__(self, schedule: Schedule, survey: bool, spin_seconds: float, modules: Sequence[str]) -> None:
        self._core = open_core()
        self._modules = modules
        self._records = [_StepRecord() for _ in schedule.order]
        self._preemptions = (_Preemption * len(schedule.preemptions))(
            *(
                _Preemption(p.thread, p.step, p.at.site, p.at.nth, p.at.address, p.at.instructions)
                for p in schedule.preemptions
            )
        )
        if survey:
            for record in self._records:
                record.capacity, record.sites = _MAX_SURVEYED_SITES, (c_int64 * _MAX_SURVEYED_SITES)()
            for preemption in self._preemptions:
                preemption.walk = (c_int64 * MAX_WALK)()
        order = (c_int64 * len(schedule.order))(*schedule.order)
        self._core.sched_begin(len(order), order, self._preemptions, len(self._preemptions), int(spin_seconds * 1e9))

    def Lock(self) -> Any:
        return _Lock(self._core)

    def Event(self) -> Any:
        return _Event(self._core)

    def enter(self, thread: int) -> None:
        self._core.sched_enter(thread, ctypes.byref(self._records[thread]))
        start_tracing(self._core.sched_point)

    def begin_step(self, thread: int, step: int) -> None:
        self._core.sched_begin_step(step)

    def end_step(self, call: Call) -> None:
        self._core.sched_end_step()
        record = self._records[call.thread]
        call.path = record.path
        call.locks_held = record.held_sites[: record.held_count]
        if record.capacity:
            call.sites = record.sites[: min(record.points, record.capacity)]

    def leave(self) -> None:
        stop_tracing()
        self._core.sched_leave()

    def report(self, history: History) -> None:
        history.lapses = self._core.sched_lapses()
        for index, done in enumerate(self._preemptions):
            if done.parked_at:
                where = describe_site(done.parked_at, self._modules)
                walk = done.walk[: min(done.walked, MAX_WALK)] if done.walk else []
                history.switches.append(Switch(index, where, done.parked_ns, done.resumed_ns, walk))
        count = c_int64.in_dll(self._core, "sched_acquisition_count").value
        if count:
            for taken in (_Acquisition * _MAX_ACQUISITIONS).in_dll(self._core, "sched_acquisitions")[:count]:
                held = taken.held[: taken.count]
                history.acquisitions.append(Acquisition(taken.thread, taken.lock, held, taken.site))
