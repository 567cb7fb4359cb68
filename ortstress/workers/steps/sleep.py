"""Waits."""

import time

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import (
    Sleep,
)
from ortstress.workers.actor import Actor

_SLEEP = 'time.sleep(settings["duration"])'
REPRO = {"python": _SLEEP, "c": _SLEEP}
breach = always_promised


def perform(actor: Actor, action: Sleep, call: Call) -> None:
    # Under control the schedule decides who goes first; time has no say.
    if not actor.control.controlled:
        time.sleep(action.duration)
