"""Opens the C core, and declares its structures and functions."""

import ctypes
import functools
import platform
import sys
from ctypes import POINTER, c_char_p, c_int64, c_void_p
from pathlib import Path
from typing import Any

# As in core/core.h.
MAX_HELD = 8
MAX_ACQUISITIONS = 512
MAX_WALK = 2048
MAX_FRAMES = 24
MAX_SURVEYED = 1 << 17


def integers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names.split()]


class CorePreemption(ctypes.Structure):
    _fields_ = (
        *integers("thread step site nth address instructions passes"),
        *integers("seen arrivals walked parked_at parked_ns resumed_ns"),
        ("walk", POINTER(c_int64)),
        ("stack", POINTER(c_int64)),
    )


class CoreAcquisition(ctypes.Structure):
    _fields_ = (*integers("thread lock site count"), ("held", c_int64 * MAX_HELD))


class StepRecord(ctypes.Structure):
    _fields_ = (
        *integers("path points held_count"),
        ("held_sites", c_int64 * MAX_HELD),
        ("sites", POINTER(c_int64)),
        *integers("tid began_ns ended_ns"),
    )


_ARGUMENTS: dict[str, list[Any]] = {
    "sched_attach": [c_char_p],
    "sched_add_module_data": [c_void_p, c_void_p],
    "sched_bypass_hooks": [c_int64],
    "sched_begin": [c_int64, c_void_p, c_void_p, c_int64, c_int64, c_void_p, c_int64],
    "sched_end_set_up": [c_int64],
    "sched_enter": [c_int64],
    "sched_cancel": [c_int64],
    "sched_record": [c_int64],
    "sched_begin_step": [c_int64],
    "sched_point": [c_int64],
    "sched_wait_while": [c_void_p, c_int64, c_int64, c_int64, c_void_p],
    "sched_lock": [c_void_p, c_int64],
    "sched_unlock": [c_void_p, c_int64],
    "sched_hold_threads": [c_int64],
    "sched_start_held_threads": [c_int64],
    "audit_watch_input": [c_void_p, c_int64],
    "audit_watch_main_heap": [c_void_p],
    "audit_watch_reads": [c_void_p],
    "audit_begin_step": [c_int64, c_int64, c_int64],
}


class CoreUnavailable(Exception):
    pass


@functools.cache
def open_core() -> ctypes.CDLL:
    """Every call releases the GIL, so a thread that parks in one keeps nobody out of Python."""
    if (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"):
        raise CoreUnavailable("control inside ORT needs Linux on x86-64, with glibc")
    path = next(Path(__file__).parent.glob("_core*.so"), None)
    if path is None:
        raise CoreUnavailable("the C core was not built; install a C compiler and reinstall ortstress")
    try:
        core = ctypes.CDLL(str(path))
        for name, arguments in _ARGUMENTS.items():
            getattr(core, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise CoreUnavailable(f"the C core does not load ({error}); reinstall ortstress") from error
    core.sched_record.restype = POINTER(StepRecord)
    return core
