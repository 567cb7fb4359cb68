"""Whether this process can afford a twin. A window must never be what has it killed."""

import contextlib
import re
import shutil
from pathlib import Path

from ortstress.errors import CannotRun

# While it loads, ORT holds the file, the parsed model and the packed weights.
_COPIES_WHILE_LOADING = 3
# What ORT 1.32 takes for one event, with the statistics of a pool.
_EVENT_BYTES_IN_MEMORY = 3000
# On disk the trace is there twice for a moment, as its warm-up is taken out.
_EVENT_BYTES_ON_DISK = 2000


def require_room(model_bytes: int, run_bytes: int, events: int, folder: Path) -> None:
    memory = _COPIES_WHILE_LOADING * model_bytes + run_bytes + events * _EVENT_BYTES_IN_MEMORY
    needs = (
        ("memory", _free_memory(), memory),
        (f"space in {folder.parent}", shutil.disk_usage(folder).free, model_bytes + events * _EVENT_BYTES_ON_DISK),
    )
    for what, free, needed in needs:
        if free < needed:
            raise CannotRun(
                f"a window may take {needed / 1e6:,.0f} MB of {what}, and {free / 1e6:,.0f} MB is free. "
                "A lower --max-events needs less"
            )


def resident_bytes() -> int:
    """0 where that is not known."""
    with contextlib.suppress(OSError, LookupError):
        return 1024 * _field(Path("/proc/self/status"), "RssAnon:")
    return 0


def _free_memory() -> float:
    """The least of what the machine has, and what the control groups of this process (version 2) allow."""
    free = [float("inf")]
    with contextlib.suppress(OSError, LookupError):
        free.append(1024 * _field(Path("/proc/meminfo"), "MemAvailable:"))
        own = Path(re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[0])
        for group in (own, *own.parents):
            folder = "/sys/fs/cgroup" / group
            with contextlib.suppress(OSError, LookupError, ValueError):  # a limit of "max" is none
                free.append(int((folder / "memory.max").read_text()) - _field(folder / "memory.stat", "anon"))
    return min(free)


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name}\s+(\d+)", path.read_text(errors="replace"), re.MULTILINE)[0])
