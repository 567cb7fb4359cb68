"""This process's memory: what is allocated, and what is resident."""

import contextlib
import ctypes
import gc
import mmap
import resource
import sys
from pathlib import Path

from ortstress.model.memory import MemorySample
from ortstress.scheduler.binding import open_core

_libc = ctypes.CDLL(None)
_STATM = Path("/proc/self/statm")
_HEAP_FIGURES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _HeapInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _HEAP_FIGURES.split()]


# It came with glibc 2.33.
_mallinfo2 = getattr(_libc, "mallinfo2", None)
if _mallinfo2 is not None:
    _mallinfo2.restype = _HeapInfo


def heap_bytes() -> int:
    """What malloc has handed out and not got back, in all its arenas and in blocks of their own. 0 if unknown."""
    if _mallinfo2 is None:
        return 0
    info = _mallinfo2()
    return int(info.uordblks + info.hblkhd)


def resident_bytes() -> int:
    """Without mapped files, which come and go with the page cache."""
    if not _STATM.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resident, mapped = _STATM.read_text().split()[1:3]
    return (int(resident) - int(mapped)) * mmap.PAGESIZE


def forget_peak() -> None:
    with contextlib.suppress(OSError):  # then the peak is that of the whole life of the process
        Path("/proc/self/clear_refs").write_text("5")


def peak_resident_bytes() -> int:
    """The most of `resident_bytes` since `forget_peak`."""
    if not _STATM.exists():
        return resident_bytes()
    figures = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak, now = (1024 * int(figures.get(name, "0").split()[0]) for name in ("VmHWM", "VmRSS"))
    return resident_bytes() + max(0, peak - now)


def release_free_pages() -> None:
    """Pages that malloc merely keeps would look like growth."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def sample_memory(calls: int) -> MemorySample:
    gc.collect()
    release_free_pages()
    # An emulator's own growth would pass for a leak: qemu keeps some memory for each thread that has ever run.
    resident = heap_bytes if open_core().sched_is_emulated() else resident_bytes
    return MemorySample(calls, heap_bytes(), sys.getallocatedblocks(), resident())
