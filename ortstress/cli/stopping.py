"""Ends a command within two seconds of SIGTERM or Ctrl-C, with every process that it started.

The command is first left to stop by itself, and to write its reports. But Python runs no handler and no other
thread inside a native call that holds the GIL, so the deadline is kept by a second process, the watcher. It
hears of signals through Python's wakeup pipe, which is written before any Python runs.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING, NoReturn

from ortstress.model.scratch import remove_scratch_folders

if TYPE_CHECKING:
    import psutil

# The rest of the two seconds is for ending processes and removing folders.
_GRACE_SECONDS = 1.5
_DYING_SECONDS = 0.1
# In the pipe, beside the numbers of signals.
_CTRL_C_WAS_EXPECTED = 0
# The watcher's exit status if the command was told to stop.
_WAS_STOPPED = 1
_SHOW_CURSOR = b"\x1b[?25h"

_watcher = 0
_to_watcher = -1


def start_watcher() -> None:
    """Call before any thread is started, and end with `exit_with`."""
    global _watcher, _to_watcher
    command, (heard, _to_watcher) = os.getpid(), os.pipe()
    # A terminal signals the whole process group, and the watcher must outlive that.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_stop_signals(), signal.SIGQUIT})
    try:
        if (_watcher := os.fork()) == 0:
            os.close(_to_watcher)
            _be_watcher(command, heard)
        os.set_blocking(_to_watcher, False)
        signal.set_wakeup_fd(_to_watcher)
        # A handler is passed its signal's number, so this is `_exit(3)`: an interruption's status, with no GIL.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc._exit)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask - {signal.SIGQUIT})


def go_on_after_ctrl_c() -> None:
    """For a phase that the user is told to end with Ctrl-C, and whose results are then saved."""
    if _watcher:
        os.write(_to_watcher, bytes([_CTRL_C_WAS_EXPECTED]))


def exit_with(status: int) -> NoReturn:
    if _watcher:
        sys.stdout.flush()
        sys.stderr.flush()
        for number in _stop_signals():
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *arguments: os._exit(status))
        signal.set_wakeup_fd(-1)
        os.close(_to_watcher)
        with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored
            if os.waitstatus_to_exitcode(os.waitpid(_watcher, 0)[1]) == _WAS_STOPPED:
                os._exit(status)  # Python's own exit would wait for threads that did not stop
    sys.exit(status)


def _stop_signals() -> set[int]:
    return {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def _be_watcher(command: int, heard: int) -> NoReturn:
    watcher = _Watcher(command, heard)
    try:
        watcher.watch()
    finally:
        os._exit(_WAS_STOPPED if watcher.deadlines else 0)


class _Watcher:
    def __init__(self, command: int, heard: int) -> None:
        self._command = command
        self._heard = heard
        # By signal.
        self.deadlines: dict[int, float] = {}
        self._started: set[psutil.Process] = set()

    def watch(self) -> None:
        if not self._ends_in_time():
            # First, so that nothing is left when whoever waits for the command sees it end.
            self._clean_up()
            self._end_by_force()
            while os.read(self._heard, 1):
                pass
        self._clean_up()

    def _ends_in_time(self) -> bool:
        while True:
            left = max(0.0, min(self.deadlines.values()) - time.monotonic()) if self.deadlines else None
            if not select.select([self._heard], [], [], left)[0]:
                return False
            if not (message := os.read(self._heard, 1)):
                return True
            if message[0] == _CTRL_C_WAS_EXPECTED:
                self.deadlines.pop(signal.SIGINT, None)
            elif message[0] in _stop_signals():
                self.deadlines.setdefault(message[0], time.monotonic() + _GRACE_SECONDS)
                # Now too, since a process whose parent has been killed can no longer be traced to the command.
                self._note_processes()

    def _note_processes(self) -> None:
        import psutil

        if os.getppid() == self._command:  # else it is gone, and its id may be another's
            with contextlib.suppress(psutil.Error):
                self._started |= set(psutil.Process(self._command).children(recursive=True)) - {psutil.Process()}

    def _clean_up(self) -> None:
        if self.deadlines:
            self._note_processes()
            _kill(self._started)
        remove_scratch_folders()

    def _end_by_force(self) -> None:
        with contextlib.suppress(OSError):
            # The command may be stuck because nobody reads its output.
            if select.select([], [2], [], 0)[1]:
                os.write(2, (_SHOW_CURSOR + b"\n" if os.isatty(2) else b"") + b"error: interrupted\n")
        if os.getppid() == self._command:
            os.kill(self._command, signal.SIGQUIT)


def _kill(processes: "set[psutil.Process]") -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    # Not `psutil.wait_procs`, to which a process lives until its parent has collected it.
    deadline = time.monotonic() + _DYING_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
