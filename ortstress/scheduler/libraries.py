"""Puts native libraries under the C core's control."""

import os
from collections.abc import Sequence
from pathlib import Path

from ortstress.scheduler.binding import CoreUnavailable, open_core

# The path of each controlled library. A site's module number is its place here, plus one.
attached: list[str] = []


def take_control(libraries: Sequence[str]) -> None:
    for library in libraries:
        attach_library(library)
    open_core().sched_install()


def attach_library(path: str) -> None:
    """Loads it if need be. Not while a trial runs."""
    core, before = open_core(), _anonymous_memory()
    if core.sched_attach(os.fsencode(path)):
        raise CoreUnavailable(f"this system does not let {Path(path).name} be patched in memory")
    attached.append(path)
    # A large static buffer is mapped by the library's constructors, before any hook can see it.
    for begin, end in _anonymous_memory():
        for old_begin, old_end in before:  # the kernel joins a new mapping with its neighbours
            if begin < old_begin < end:
                end = old_begin
            elif old_begin <= begin < old_end:
                begin = old_end
        core.sched_add_module_data(begin, end)


def mappings() -> list[tuple[int, int, str, str]]:
    """This process's memory: each mapping's bounds, rights and name."""
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    return [
        (int(span.split(b"-")[0], 16), int(span.split(b"-")[1], 16), rights.decode(), os.fsdecode(b"".join(name)))
        for span, rights, _, _, _, *name in rows
    ]


def _anonymous_memory() -> list[tuple[int, int]]:
    return [(begin, end) for begin, end, rights, name in mappings() if rights == "rw-p" and not name]
