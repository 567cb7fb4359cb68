"""Replays a lane's captured graph."""

from ortstress.model.contract import MISUSE, UNSPECIFIED, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import Replay
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor

# Lanes need ortstress's device code.
REPRO: dict[str, str] = {}


def breach(plan: Plan, trial: Trial) -> Breach | None:
    if any(action.stale for action in trial.actions(Replay)):
        return Breach(MISUSE, "a graph is replayed without writing its input")
    graphs = [graph for name in trial.sessions if (graph := plan.sessions[name].graph)]
    if len(trial.threads) > 1 and any(graph.shared_session or graph.racing_captures for graph in graphs):
        return Breach(UNSPECIFIED, "racing captures and a graph session shared by threads are outside ORT's promises")
    return None


def perform(actor: Actor, action: Replay, call: Call) -> None:
    instance = actor.instance_for(call)
    assert instance.graph is not None
    outputs = instance.graph.replay(actor.index, instance.profiled, action, call)
    if outputs is not None:
        # Its latency leaves out the wait to hand the device on.
        end = call.end
        actor.judge(call, actor.context.references(instance.plan), outputs)
        call.end = end
