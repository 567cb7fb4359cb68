"""The binding to the core's audit. Once it has begun, the process is good for nothing else."""

import contextlib
import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ortstress.model.audit import Access, Audit, HeldLock, LockMode, Memory
from ortstress.model.steps import Action
from ortstress.model.tensors import Array
from ortstress.scheduler.binding import CoreUnavailable, open_core
from ortstress.scheduler.libraries import main_heap_begin

# As in core/linux/audit/audit.h.
_MEMORY: dict[int, Memory] = {1: "heap", 2: "global", 3: "input", 4: "shard"}
# A suspected lock that was never let go is none.
_MODES: dict[int, LockMode] = {1: "exclusive", 2: "reader", 3: "gil"}


def begin_audit(audit: Audit) -> None:
    """From here on, controlled code allocates from the audit's heap. Call it before any session is created."""
    core = open_core()
    if core.audit_take_over_heap():
        raise CoreUnavailable("the system refuses the address space that this needs: lift `ulimit -v`")
    core.audit_watch_main_heap(main_heap_begin())
    for address in audit.watched_words:
        core.audit_watch_reads(address)
    if not audit.names_nodes:  # which goes by the profiler's times
        core.audit_slow_clock()


def watched_copy(array: Array) -> Array:
    """A caller's input, on pages of its own, which are watched from the next step on."""
    if array.dtype.hasobject or not array.nbytes:
        return array
    copy = np.frombuffer(mmap.mmap(-1, array.nbytes, mmap.MAP_PRIVATE), array.dtype).reshape(array.shape)
    copy[...] = array
    open_core().audit_watch_input(copy.ctypes.data, copy.nbytes)
    return copy


@contextlib.contextmanager
def watching(audit: Audit, action: Action) -> Iterator[list[Access]]:
    """Around one step, in its actor's thread. The list is filled afterwards."""
    core = open_core()
    accesses: list[Access] = []
    # Around a Run, or in the user's Python, what is written with the GIL held is Python's own objects.
    counts_gil = not (action.runs or action.calls_code)
    # A session is destroyed only when no other thread can reach it, so then only the process's own memory counts.
    with_sessions = not action.changes_lifetime
    core.audit_begin_step(counts_gil, with_sessions, audit.shards)
    try:
        yield accesses
    finally:
        core.audit_end_step()
    accesses += map(_access, core.audit_accesses[: core.audit_access_count.value])


def watch_reads(writes: Iterable[Access]) -> None:
    """Later steps also report their reads of these words. The first 256 in a process count."""
    for write in writes:
        open_core().audit_watch_reads(write.address)


def has_overflowed() -> bool:
    return bool(open_core().audit_overflowed.value)


def _access(record: Any) -> Access:
    return Access(
        site=record.site,
        is_in_call=bool(record.is_in_call),
        call=record.call,
        is_read=bool(record.is_read),
        is_atomic=bool(record.is_atomic),
        count=record.count,
        memory=_MEMORY[record.memory],
        address=record.address,
        thread=record.thread,
        time=record.time_ns,
        points=record.points,
        section=record.section,
        last_points=record.last_points,
        last_passes=record.last_passes,
        locks=[HeldLock(at.address, _MODES[at.mode], bool(at.is_global)) for at in record.locks if at.mode in _MODES],
        stack=[site for site in record.stack if site],
    )
