"""How much memory this process may use: the least that the machine, its container and `ulimit` allow."""

import contextlib
import functools
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class MemoryLimit:
    size: int
    # What sets it, as in "this machine has".
    source: str

    def __str__(self) -> str:
        return f"the {byte_size(self.size)} that {self.source}"


@functools.cache
def memory_limit() -> MemoryLimit:
    limits = [MemoryLimit(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine has")]
    limits += [MemoryLimit(size, "this container may use") for size in cgroup_limits()]
    for kind, option in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(MemoryLimit(size, f"`ulimit {option}` allows"))
    return min(limits)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Those of this process's group, and of every group around it."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for each in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                yield int((root / "sys/fs/cgroup" / controllers / each / file).read_text())


def byte_size(size: int) -> str:
    unit, name = (1 << 30, "GiB") if size >= 1 << 30 else (1 << 20, "MiB")
    # In whole numbers, since a shape may multiply to more than a float holds.
    whole, tenth = divmod((10 * min(size, 1 << 80) + unit // 2) // unit, 10)
    return f"{whole:,}.{tenth} {name}" if tenth else f"{whole:,} {name}"
