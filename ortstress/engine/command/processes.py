"""Runs a command once, in a new process or in a fork of one that has started up, and waits for its end."""

import contextlib
import enum
import os
import select
import signal
import struct
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ortstress.engine.command.launcher import Launcher
from ortstress.engine.watchdog import LOOK_SECONDS, HangLimits, Watchdog
from ortstress.engine.worker import Interrupted
from ortstress.errors import CannotRun
from ortstress.model.command import CommandPlan
from ortstress.model.journal import RUNNING, Journal
from ortstress.model.trial import Trial
from ortstress.scheduler.binding import core_path
from ortstress.scheduler.exchange import Exchange

# As linux/program/start.c knows it.
CORE_NAME = "ortstress-core.so"
# The end of the output that a trial keeps: room for the stacks of a hundred threads.
_MAX_OUTPUT_BYTES = 1 << 18
_WAIT_STATUS = struct.Struct("i")
# For a hung process to write its stacks.
_STACK_SECONDS = 1.0


class Cut(enum.Enum):
    """Why a run was ended."""

    NO_PROGRESS = enum.auto()
    TOO_LONG = enum.auto()


@dataclass(frozen=True)
class Ending:
    # Negative for a signal.
    status: int | Cut
    seconds: float
    # Of the command itself.
    pid: int
    was_forked: bool = False


class Processes:
    def __init__(self, scratch: Path, stop: threading.Event) -> None:
        self._stop = stop
        folder = Path(tempfile.mkdtemp(prefix="command-", dir=scratch)).absolute()
        if any(separator in str(folder) for separator in ": \t"):
            raise CannotRun(f"no library can be preloaded from {scratch}. Set TMPDIR to a path with no space or colon.")
        (folder / CORE_NAME).symlink_to(os.path.abspath(core_path()))
        self.exchange = Exchange(folder / "exchange")
        self.journal = Journal.create(folder / "journal")
        self._output = folder / "output"
        self._output.touch()
        self._preloading = {
            "ORTSTRESS_EXEC": str(self.exchange.path),
            # Last, since a sanitizer's runtime or an allocator that the user preloads must come first.
            "LD_PRELOAD": " ".join(filter(None, [os.environ.get("LD_PRELOAD"), str(folder / CORE_NAME)])),
        }
        self._requests, self._answers = (_new_pipe(f"{self.exchange.path}.{name}") for name in ("requests", "answers"))
        self._fresh, self._template = Launcher(), Launcher()

    def run_plainly(self, plan: CommandPlan, most_seconds: float, counts_calls: bool = False) -> Ending:
        self.exchange.ask_to_count()
        os.truncate(self._output, 0)
        self._fresh.start(plan, self._preloading if counts_calls else {}, self._output)
        return self._await_end(self._fresh, plan, most_seconds, None)

    def run(self, plan: CommandPlan, trial: Trial, may_fork: bool) -> Ending:
        launcher = self._template if may_fork else self._fresh
        self.exchange.ask_for(plan, trial, may_fork)
        os.truncate(self._output, 0)
        if launcher.pid:
            os.write(self._requests, b"t")
        else:
            launcher.start(plan, self._preloading, self._output)
        # A runtime's timers take real time, and nothing tells them from a hang but the length of a plain run.
        asleep = (5 if plan.only_calls else 2) + 10 * plan.plain_seconds
        limits = HangLimits(asleep_seconds=asleep, cpu_seconds=6 + 50 * plan.plain_seconds)
        return self._await_end(launcher, plan, 30 + 100 * plan.plain_seconds, limits)

    def output(self) -> str:
        with self._output.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
            return file.read().decode(errors="replace")

    def drop_template(self) -> None:
        self._template.kill()
        for pipe in (self._requests, self._answers):
            with contextlib.suppress(BlockingIOError):
                os.read(pipe, select.PIPE_BUF)

    def close(self) -> None:
        self._fresh.close()
        self._template.close()
        os.close(self._requests)
        os.close(self._answers)

    def _await_end(
        self, launcher: Launcher, plan: CommandPlan, most_seconds: float, limits: HangLimits | None
    ) -> Ending:
        began, pid = time.monotonic(), launcher.pid
        watchdog = Watchdog(pid, self.journal, limits) if limits else None
        self.journal.enter(RUNNING)
        cut = None
        while cut is None and not self._stop.is_set():
            ready = select.select([self._answers, launcher.fileno()], [], [], LOOK_SECONDS)[0]
            seconds = time.monotonic() - began
            if self._answers in ready:
                (status,) = _WAIT_STATUS.unpack(os.read(self._answers, _WAIT_STATUS.size))
                return Ending(os.waitstatus_to_exitcode(status), seconds, pid, was_forked=True)
            if ready:
                return Ending(launcher.wait(), seconds, pid)
            result = self.exchange.result
            self.journal.progress[0], self.journal.waits_outside[0] = result.progress, result.waits_outside
            if watchdog is not None and watchdog.sees_hang():
                cut = Cut.NO_PROGRESS
                self._ask_for_stacks(plan)
            elif seconds > most_seconds:
                cut = Cut.TOO_LONG
        self._fresh.kill()
        self.drop_template()
        if cut is None:
            raise Interrupted
        return Ending(cut, time.monotonic() - began, pid, was_forked=launcher is self._template)

    def _ask_for_stacks(self, plan: CommandPlan) -> None:
        # In a managed runtime the signal would mean something else.
        if plan.only_calls or not self.exchange.result.pid:
            return
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.exchange.result.pid, signal.SIGUSR1)
        deadline = time.monotonic() + _STACK_SECONDS
        while "End of native stacks" not in self.output() and time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)


def _new_pipe(path: str) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
