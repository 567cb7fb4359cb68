"""Submits a Run, which its thread waits for at its end."""

import time
from typing import Any

import numpy as np

from ortstress.model.contract import UNSPECIFIED, Breach
from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.steps import DropSession, RunAsync
from ortstress.model.tensors import tensors_in
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor
from ortstress.workers.drivers.base import one_line
from ortstress.workers.requests import run_options

REPRO = {
    "python": """
done, owned = threading.Event(), {"inputs": feed, "options": ort.RunOptions()}

def callback(outputs, data, error):
    if error:
        fail(error)
    check(name, number, outputs)
    done.set()

session.run_async(None, feed, callback, None, owned["options"])
pending.append((done, [owned[key] for key in settings.get("keep", [])]))
del feed, owned
pending.append((done, [np.ones_like(array) for array in INPUTS[name][number]]))  # reuses freed memory
"""
}


def breach(plan: Plan, trial: Trial) -> Breach | None:
    drops_early = any(len(action.keep) < 2 for action in trial.actions(RunAsync))
    if plan.process.api == "python" and (drops_early or trial.actions(DropSession)):
        return Breach(UNSPECIFIED, "ORT does not say how long run_async needs its inputs, options and session")
    return None


def perform(actor: Actor, action: RunAsync, call: Call) -> None:
    instance = actor.instance_for(call)
    references = actor.context.references(instance.plan)
    original = references.feeds[call.input]
    owned = {"inputs": actor.feed_for(call, references), "options": run_options(actor, action, call)}
    finished = actor.control.Event()
    # Looking at the inputs afterwards keeps them alive, so only those that are kept anyway are looked at.
    kept = owned["inputs"] if "inputs" in action.keep else None

    def callback(outputs: Any, data: None, error: str) -> None:
        try:
            if error:
                call.end, call.error = time.monotonic_ns(), one_line(error)
            else:
                changed = None if kept is None else references.changed_input(call.input, kept)
                actor.judge(call, references, outputs, hold=not changed)
                call.mismatch = changed or call.mismatch
        finally:
            finished.set()

    actor.pending.append(finished)
    call.begin = time.monotonic_ns()
    instance.profiled.run_async(None, owned["inputs"], callback, None, owned["options"])
    actor.keepsakes += [owned[name] for name in action.keep]
    owned.clear()
    # The allocator hands the freed buffers straight back: if ORT still reads them, it now shows.
    actor.keepsakes += [np.ones_like(array) for array in tensors_in(list(original.values())) if array.dtype.kind != "U"]
