"""Replaces the session with a new one."""

from ortstress.data.contract import always_promised
from ortstress.data.history import Call
from ortstress.data.steps import Action
from ortstress.worker.actor import Actor

_CREATE = "live[name] = load(name)"
REPRO = {"python": _CREATE, "c": _CREATE}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    call.instance = actor.sessions.create(call.session).number
