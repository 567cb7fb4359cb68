"""Reads every live session's options and providers."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.providers import CPU
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor
from ortstress.workers.state import read_state

REPRO = {"python": "session.get_session_options(), session.get_providers()"}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    for state in read_state(actor.sessions):
        if state["providers"][0] == CPU and state["provider"] != CPU:
            call.error = f"session {state['session']} now runs on {state['providers'][0]}, not {state['provider']}"
