"""Tells the session's synchronous runs in flight to stop."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor

REPRO = {
    "python": """
for victim in list(in_flight.values()):
    victim.terminate = True
"""
}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    for victim, options in list(actor.instance_for(call).in_flight.values()):
        victim.terminated = True
        options.terminate = True
