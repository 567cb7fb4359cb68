"""Makes a worker's death informative and tidy."""

import contextlib
import ctypes
import faulthandler
import resource
import signal
import sys

from ortstress.scheduler.native import CoreUnavailable, open_core

_PR_SET_PDEATHSIG = 1


def write_stacks_on_death() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    # faulthandler writes Python's stacks, then passes the signal to the handler that it found.
    with contextlib.suppress(CoreUnavailable):
        open_core().stacks_install()
    faulthandler.enable(all_threads=True)
    faulthandler.register(signal.SIGUSR1, all_threads=True, chain=True)


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
