"""Replaces the session with a new one."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor

_CREATE = "live[name] = load(name)"
REPRO = {"python": _CREATE, "c": _CREATE}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    call.instance = actor.sessions.create(call.session).number
