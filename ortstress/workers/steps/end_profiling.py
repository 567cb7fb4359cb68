"""Ends the profiling window, if one is open."""

from ortstress.model.contract import UNSPECIFIED, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import Action, EndProfiling
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor

_END = "written.append(session.end_profiling())"
REPRO = {"python": _END, "c": _END}


def breach(plan: Plan, trial: Trial) -> Breach | None:
    ended = {step.session for step in trial.steps if isinstance(step.action, EndProfiling)}
    if trial.rotates_windows:
        ended = set(trial.sessions)
    weakly_ended = {name for name in ended if plan.sessions[name].guard != "drain"}
    if trial.can_overlap and any(step.action.runs and step.session in weakly_ended for step in trial.steps):
        reason = "ORT does not promise that end_profiling is safe beside runs; guard drain makes it so"
        return Breach(UNSPECIFIED, reason)
    return None


def perform(actor: Actor, action: Action, call: Call) -> None:
    call.trace = actor.instance_for(call).profiled.end_profiling()
