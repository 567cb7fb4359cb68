"""Ends the worker as a program ends, while the other threads, like daemon threads, are still in their calls."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Callable

from ortstress.model.contract import UNSPECIFIED, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import Exit
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor

# A script's threads would have to be daemons, and its verdict would have to come from outside.
REPRO: dict[str, str] = {}
# A real program's shutdown takes about this long, and the calls in flight go on meanwhile.
_SHUTDOWN_SECONDS = 0.05


def breach(plan: Plan, trial: Trial) -> Breach | None:
    return Breach(UNSPECIFIED, "ORT promises nothing about a process that ends while a session is in use")


def perform(actor: Actor, action: Exit, call: Call) -> None:
    if actor.is_watched:
        return  # what a survey or an audit has seen would go with the process
    if action.by == "sigterm":
        handler = signal.getsignal(signal.SIGTERM)
        if not callable(handler):
            signal.raise_signal(signal.SIGTERM)
        else:  # the user's code has set one, which would run on a main thread that is waiting for this one
            with contextlib.suppress(SystemExit):
                handler(signal.SIGTERM, None)
    _shut_python_down(actor)


class _WhenDropped:
    def __init__(self, *actions: Callable[[], object]) -> None:
        self._actions = actions

    def __del__(self) -> None:
        for action in self._actions:
            action()


def _shut_python_down(actor: Actor) -> None:
    sleep, seconds = time.sleep, _SHUTDOWN_SECONDS + 2 * actor.context.plan.run_seconds
    # Python drops its modules once no other thread may take the GIL. A program's sessions go then too.
    module = sys.modules["ortstress_exit"] = types.ModuleType("ortstress_exit")
    vars(module)["last"] = _WhenDropped(actor.sessions.live.clear, actor.control.leave, lambda: sleep(seconds))
    del module
    # It would wait for the main thread, which waits for this one.
    vars(threading)["_shutdown"] = lambda: None
    ctypes.pythonapi.Py_Exit(os.EX_OK)
