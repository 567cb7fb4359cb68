"""Makes a worker's death informative and tidy."""

import contextlib
import ctypes
import faulthandler
import resource
import signal
import sys

from ortstress.scheduler.binding import CoreUnavailable, open_core

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None)


def write_stacks_on_death() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=True)
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    # The core's handlers take over. They write the native stacks, and then call the one for Python's.
    with contextlib.suppress(CoreUnavailable):
        open_core().stacks_install()


def survive_stack_overflow() -> None:
    """Lets the calling thread write its stacks even then."""
    with contextlib.suppress(CoreUnavailable):
        open_core().stacks_prepare_thread()


def die_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """A descendant whose parent has ended becomes a child of this process, which can then see it and end it."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
