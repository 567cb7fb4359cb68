"""Chooses the core's C files for a system. As a program, it prints those for a processor, or for `portable`."""

import platform
import sys
from pathlib import Path

PORTABLE = "portable"


def native_target(core: Path) -> str:
    """This machine's processor if the core has hooks for it, or else PORTABLE."""
    machine = platform.machine()
    # A 32-bit interpreter is told of the kernel's processor too.
    is_suited = (sys.platform, platform.libc_ver()[0]) == ("linux", "glibc") and sys.maxsize > 2**32
    return machine if is_suited and machine and (core / "linux" / "arch" / machine).is_dir() else PORTABLE


def core_sources(core: Path, target: str) -> list[str]:
    if target == PORTABLE:
        own = [*(core / PORTABLE).rglob("*.c")]
    else:
        processors = core / "linux" / "arch"
        own = [path for path in (core / "linux").rglob("*.c") if processors not in path.parents]
        own += (processors / target).glob("*.c")
    return sorted(path.as_posix() for path in [*core.glob("*.c"), *own])


if __name__ == "__main__":
    print(*core_sources(Path("ortstress/scheduler/core"), sys.argv[1]), sep="\n")
