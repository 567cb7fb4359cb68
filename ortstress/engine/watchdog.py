"""Tells a hang from a slow model or a busy machine.

A worker that finishes no step is hung in one of two ways. It is asleep, every thread of it, look
after look. Or it has burnt far more CPU time than its slowest serial run needs. Neither counts wall
time alone, so a loaded or suspended machine causes no false hang.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import psutil

from ortstress.model.journal import RUNNING, Journal

LOOK_SECONDS = 0.1
# A trial that waits this long for a socket or another process is ended, and its outcome is unknown.
_OUTSIDE_SECONDS = 20


@dataclass(frozen=True)
class HangLimits:
    asleep_seconds: float
    cpu_seconds: float
    # While the trial is set up, in place of SETTING_UP.
    before_running: "HangLimits | None" = None


# Loading may compile a whole engine, so these limits only keep a run from lasting for ever.
SETTING_UP = HangLimits(asleep_seconds=120, cpu_seconds=3600)
# Nothing is known yet of how long a run should take, so only what no model needs counts as a hang.
FIRST_RUN = HangLimits(asleep_seconds=20, cpu_seconds=90)


class Watchdog:
    def __init__(self, pid: int, journal: Journal, hang_limits: HangLimits) -> None:
        self._pid = pid
        self._journal = journal
        self._hang_limits = hang_limits
        self._pulse = b""
        self._asleep = self._cpu = 0.0
        self._cpu_at_stall: float | None = None

    def sees_hang(self) -> bool:
        """Call once for every LOOK_SECONDS of waiting."""
        if (pulse := self._journal.pulse()) != self._pulse:
            self._pulse, self._asleep, self._cpu_at_stall = pulse, 0.0, None
            return False
        try:
            process = psutil.Process(self._pid)
            family = _with_descendants(process)
            cpu = sum(sum(member.cpu_times()[:2]) for member in family)
            awake = any(map(_is_awake, family))
        except (psutil.Error, OSError):
            return False
        used, self._cpu = cpu - self._cpu, cpu
        if self._cpu_at_stall is None:
            self._cpu_at_stall = cpu
            return False
        # Threads that wait for the GIL, or for the scheduler, wake now and then to look around.
        if awake or used > 0.3 * LOOK_SECONDS:
            self._asleep = max(0.0, self._asleep - LOOK_SECONDS)
        else:
            self._asleep += LOOK_SECONDS
        hang_limits = (
            self._hang_limits if self._journal.phase >= RUNNING else self._hang_limits.before_running or SETTING_UP
        )
        asleep_seconds = max(hang_limits.asleep_seconds, _OUTSIDE_SECONDS * self._journal.waits_outside[0])
        return self._asleep > asleep_seconds or cpu - self._cpu_at_stall > hang_limits.cpu_seconds


def _with_descendants(process: psutil.Process) -> list[psutil.Process]:
    """psutil reads the state of every process on the machine to find them, so it is asked only where it must be."""
    lists = list(Path(f"/proc/{process.pid}/task").glob("*/children"))
    if not lists:
        return [process, *process.children(recursive=True)]
    family = [process]
    for children in lists:
        with contextlib.suppress(psutil.Error, OSError):
            family += [
                each for pid in children.read_bytes().split() for each in _with_descendants(psutil.Process(int(pid)))
            ]
    return family


def _is_awake(process: psutil.Process) -> bool:
    """Running, waiting for a core or a disk, or stopped from outside."""
    tasks = Path(f"/proc/{process.pid}/task")
    if not tasks.is_dir():
        return process.status() == psutil.STATUS_STOPPED
    for task in tasks.iterdir():
        with contextlib.suppress(OSError):
            if (task / "stat").read_bytes().rpartition(b") ")[2][:1] in b"RDTt":
                return True
    return False
