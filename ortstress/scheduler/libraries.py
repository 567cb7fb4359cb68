"""Puts native libraries under the C core's control."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortstress.scheduler.binding import CoreUnavailable, open_core

_MAPS = Path("/proc/self/maps")
# The path of each controlled library. A site's module number is its place here, plus one.
attached: list[str] = []


def take_control(libraries: Sequence[str]) -> None:
    if not open_core().sched_has_hooks():
        raise CoreUnavailable("control inside ORT needs Linux on x86-64 or aarch64, with glibc")
    for library in libraries:
        attach_library(library)


def attach_library(path: str) -> None:
    """Loads it if need be. Not while a trial runs."""
    core, encoded = open_core(), os.fsencode(path)
    # Parsed afterwards, so that Python maps no memory of its own between the two.
    before, status, after = _MAPS.read_bytes(), core.sched_attach(encoded), _MAPS.read_bytes()
    if status:
        raise CoreUnavailable(f"this system does not let {Path(path).name} be patched in memory")
    attached.append(path)
    # A large static buffer is mapped by the library's constructors, before any hook can see it.
    older = _writable(before, name=b"")
    for begin, end in _writable(after, name=b""):
        for old_begin, old_end in older:  # the kernel joins a new mapping with its neighbours
            if begin < old_begin < end:
                end = old_begin
            elif old_begin <= begin < old_end:
                begin = old_end
        core.sched_add_module_data(begin, end)


@contextlib.contextmanager
def at_full_speed() -> Iterator[None]:
    """Meanwhile the libraries call the allocator, locks and clocks directly, and no trial can be controlled."""
    if not attached:
        yield
        return
    open_core().sched_bypass_hooks(True)
    try:
        yield
    finally:
        open_core().sched_bypass_hooks(False)


def main_heap_begin() -> int:
    """Where malloc's first heap begins, or 0 if it has none."""
    return next((begin for begin, _ in _writable(_MAPS.read_bytes(), name=b"[heap]")), 0)


def _writable(maps: bytes, name: bytes) -> list[tuple[int, int]]:
    bounds = []
    for span, rights, _, _, _, *named in (line.split(maxsplit=5) for line in maps.splitlines()):
        if rights == b"rw-p" and b"".join(named) == name:
            begin, end = span.split(b"-")
            bounds.append((int(begin, 16), int(end, 16)))
    return bounds
