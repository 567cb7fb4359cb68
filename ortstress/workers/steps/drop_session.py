"""Drops the reference to the session. Runs in flight keep it alive."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor

REPRO = {"python": "live.pop(name, None)"}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    actor.sessions.live.pop(call.session, None)
