"""This process's memory."""

import ctypes
import mmap
import resource
from pathlib import Path


def resident_bytes() -> int:
    statm = Path("/proc/self/statm")
    if not statm.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resident, shared = statm.read_text().split()[1:3]
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def release_free_pages() -> None:
    """Pages that malloc merely keeps would look like growth."""
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
