"""A Run through an IOBinding."""

from ortstress.model.contract import MISUSE, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import RunIoBinding
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor
from ortstress.workers.requests import run_options, terminable

REPRO = {
    "python": """
binding = session.io_binding()
if settings.get("binding") == "shared":
    binding = live.setdefault((name, "binding"), binding)
for key, array in feed.items():
    binding.bind_cpu_input(key, array)
for output in session.get_outputs():
    binding.bind_output(output.name)
session.run_with_iobinding(binding, options)
check(name, number, binding.copy_outputs_to_cpu())
"""
}
_SHARED = RunIoBinding("shared")


def breach(plan: Plan, trial: Trial) -> Breach | None:
    sharers = [thread for thread in trial.threads if any(step.action == _SHARED for step in thread.steps)]
    if len(sharers) > 1:
        return Breach(MISUSE, "several threads use one IOBinding, which is for one thread at a time")
    return None


def perform(actor: Actor, action: RunIoBinding, call: Call) -> None:
    instance = actor.instance_for(call)
    references = actor.context.references(instance.plan)
    feed, options = actor.feed_for(call, references), run_options(actor, action, call)
    with terminable(actor, instance, call, options), instance.profiled.lease() as session:
        if action == _SHARED:
            owner, shared = getattr(session, "underlying", session), instance.shared_binding
            if shared is None or shared[0] is not owner:
                shared = instance.shared_binding = (owner, session.io_binding())
            binding = shared[1]
        else:
            binding = session.io_binding()
        actor.context.driver.bind(binding, instance.plan, feed)
        session.run_with_iobinding(binding, options)
        outputs = actor.context.driver.bound_outputs(binding, instance.plan)
    changed = references.changed_input(call.input, feed)
    del binding, feed, options
    actor.judge(call, references, outputs, hold=not changed)
    call.mismatch = changed or call.mismatch
