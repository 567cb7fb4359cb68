"""One Run."""

from ortstress.model.contract import always_promised
from ortstress.model.history import Call
from ortstress.model.steps import Action, Run
from ortstress.workers.actor import Actor
from ortstress.workers.requests import run_options, terminable

_PLAIN_RUN = "check(name, number, session.run(None, feed, options))"
REPRO = {"python": _PLAIN_RUN, "c": _PLAIN_RUN}
breach = always_promised


def perform(actor: Actor, action: Run, call: Call) -> None:
    run_once(actor, action, call, action.hold)


def run_once(actor: Actor, action: Action, call: Call, hold: bool = True) -> None:
    instance = actor.instance_for(call)
    references = actor.context.references(instance.plan)
    feed, options = actor.feed_for(call, references), run_options(actor, action, call)
    with terminable(actor, instance, call, options):
        outputs = instance.profiled.run(None, feed, options)
    changed = references.changed_input(call.input, feed)
    del feed, options
    actor.judge(call, references, outputs, hold and not changed)
    call.mismatch = changed or call.mismatch
