"""Calls a function of the user's code."""

from ortstress.model.contract import USER_CODE, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import CallCode
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor

# The case carries the code itself.
REPRO: dict[str, str] = {}


def breach(plan: Plan, trial: Trial) -> Breach | None:
    if trial.target is not None and trial.target.memory == "shard":
        return None  # the race lies inside one Run
    return Breach(USER_CODE, "the threads share your code's state, so the cause is likelier to be there than in ORT")


def perform(actor: Actor, action: CallCode, call: Call) -> None:
    assert actor.code is not None
    actor.code.perform(call)
