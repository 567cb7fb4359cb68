"""Brings Python's own library under the scheduler. None of it changes anything for a thread outside the user's code."""

import _imp
import ctypes
import functools
import os
from typing import Any

from ortstress.adapters.attempts import watch_attempts
from ortstress.adapters.clock import replace_clocks
from ortstress.adapters.futures import watch_futures
from ortstress.adapters.locks import replace_locks
from ortstress.adapters.loops import watch_loops
from ortstress.adapters.randomness import replace_randomness
from ortstress.adapters.threads import replace_threads
from ortstress.adapters.world import leave_child_process_alone, world
from ortstress.scheduler.libraries import control_when_loaded


@functools.cache
def adapt_python() -> None:
    """Before the user's code is imported, so that what it makes at import is covered too."""
    replace_locks()
    replace_threads()
    replace_clocks()
    replace_randomness()
    watch_futures()
    watch_loops()
    watch_attempts()
    vars(_imp)["create_dynamic"] = _then_hooking_waits(_imp.create_dynamic)
    vars(ctypes)["_dlopen"] = _then_hooking_waits(vars(ctypes)["_dlopen"])
    os.register_at_fork(after_in_child=leave_child_process_alone)


def _then_hooking_waits(load: Any) -> Any:
    @functools.wraps(load)
    def load_and_hook(*arguments: Any) -> Any:
        loaded = load(*arguments)
        control_when_loaded()
        if world.scheduler is not None:
            world.scheduler.core.sched_hook_waits()
        return loaded

    return load_and_hook
