"""Lets time pass for the user's code, while no call is in progress."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Idle
from ortstress.workers.actor import Actor

# It goes with `call`, whose case carries the code itself.
REPRO: dict[str, str] = {}
breach = always_promised


def perform(actor: Actor, action: Idle, call: Call) -> None:
    if actor.code is not None:
        actor.code.idle(action, call)
