"""Drops the reference to the session. Runs in flight keep it alive."""

from ortstress.data.contract import always_promised
from ortstress.data.history import Call
from ortstress.data.steps import Action
from ortstress.worker.actor import Actor

REPRO = {"python": "live.pop(name, None)"}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    actor.sessions.live.pop(call.session, None)
