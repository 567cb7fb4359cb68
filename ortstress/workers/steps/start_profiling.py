"""Opens a profiling window."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor

REPRO = {
    "python": """
# ORT has no such call: a profiled copy takes over.
live[name] = load(name, f"window{random.getrandbits(40)}")
"""
}
breach = always_promised


def perform(actor: Actor, action: Action, call: Call) -> None:
    call.opened = actor.instance_for(call).profiled.start_profiling(f"{actor.context.traces}/window")
