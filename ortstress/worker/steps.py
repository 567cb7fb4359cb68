"""What each kind of step does. Every call owns its inputs and options, and drops them at once."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ortstress.data.history import Call
from ortstress.data.plan import LOG_LEVELS
from ortstress.data.tensors import fresh_copy
from ortstress.data.trial import Step
from ortstress.worker.actor import Actor, Performer
from ortstress.worker.drivers.base import one_line
from ortstress.worker.forking import fork
from ortstress.worker.sessions import Instance
from ortstress.worker.state import read_state


def _instance(actor: Actor, call: Call) -> Instance:
    instance = actor.sessions.get(call.session)
    call.instance = instance.number
    return instance


def _run_options(actor: Actor, step: Step, call: Call) -> Any:
    options = actor.context.driver.run_options()
    # If ORT reads freed options, a tag makes that crash at once, which would hide every other fault.
    if step.kind != "run_async":
        options.logid = f"{actor.index}/{call.step}"
    if actor.run_log_level is not None:
        options.log_severity_level = actor.run_log_level
    if step.kind == "shrink_arena":
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    for key, value in step.settings.get("config", {}).items():
        options.add_run_config_entry(key, value)
    if step.settings.get("profile"):
        call.result = actor.context.trace_prefix(step.settings.get("prefix"))
        options.profile(call.result)
    return options


@contextlib.contextmanager
def _terminable(actor: Actor, instance: Instance, call: Call, options: Any) -> Iterator[None]:
    instance.in_flight[actor.index] = (call, options)
    call.begin = time.monotonic_ns()
    try:
        yield
    finally:
        del instance.in_flight[actor.index]


def run(actor: Actor, step: Step, call: Call) -> None:
    instance = _instance(actor, call)
    references = actor.context.references(instance.plan)
    feed, options = fresh_copy(references.feeds[call.input]), _run_options(actor, step, call)
    with _terminable(actor, instance, call, options):
        outputs = instance.profiled.run(None, feed, options)
    del feed, options
    actor.judge(step, call, references, outputs)


def run_async(actor: Actor, step: Step, call: Call) -> None:
    instance = _instance(actor, call)
    references = actor.context.references(instance.plan)
    original = references.feeds[call.input]
    owned = {"inputs": fresh_copy(original), "options": _run_options(actor, step, call)}
    finished = threading.Event()

    def callback(outputs: Any, data: None, error: str) -> None:
        try:
            if error:
                call.end, call.error = time.monotonic_ns(), one_line(error)
            else:
                actor.judge(step, call, references, outputs)
        finally:
            finished.set()

    actor.pending.append(finished)
    call.begin = time.monotonic_ns()
    instance.profiled.run_async(None, owned["inputs"], callback, None, owned["options"])
    actor.keepsakes += [owned[name] for name in step.settings.get("keep", ())]
    owned.clear()
    # The allocator hands the freed buffers straight back: if ORT still reads them, it now shows.
    actor.keepsakes += [np.ones_like(array) for array in original.values() if array.dtype.kind != "U"]


def run_iobinding(actor: Actor, step: Step, call: Call) -> None:
    instance = _instance(actor, call)
    references = actor.context.references(instance.plan)
    feed, options = fresh_copy(references.feeds[call.input]), _run_options(actor, step, call)
    with _terminable(actor, instance, call, options), instance.profiled.lease() as session:
        if step.settings.get("binding") == "shared":
            owner, shared = getattr(session, "underlying", session), instance.shared_binding
            if shared is None or shared[0] is not owner:
                shared = instance.shared_binding = (owner, session.io_binding())
            binding = shared[1]
        else:
            binding = session.io_binding()
        actor.context.driver.bind(binding, instance.plan, feed)
        session.run_with_iobinding(binding, options)
        outputs = binding.copy_outputs_to_cpu()
    del binding, feed, options
    actor.judge(step, call, references, outputs)


def replay(actor: Actor, step: Step, call: Call) -> None:
    instance = _instance(actor, call)
    assert instance.graph is not None
    outputs = instance.graph.replay(actor.index, instance.profiled, step, call)
    end = call.end
    actor.judge(step, call, actor.context.references(instance.plan), outputs)
    call.end = end


def terminate(actor: Actor, step: Step, call: Call) -> None:
    for victim, options in list(_instance(actor, call).in_flight.values()):
        victim.terminated = True
        options.terminate = True


def start_profiling(actor: Actor, step: Step, call: Call) -> None:
    opened = _instance(actor, call).profiled.start_profiling(f"{actor.context.traces}/window")
    call.result = "opened" if opened else ""


def end_profiling(actor: Actor, step: Step, call: Call) -> None:
    call.result = _instance(actor, call).profiled.end_profiling()


def create_session(actor: Actor, step: Step, call: Call) -> None:
    call.instance = actor.sessions.create(step.session).number


def drop_session(actor: Actor, step: Step, call: Call) -> None:
    actor.sessions.live.pop(step.session, None)


def sleep(actor: Actor, step: Step, call: Call) -> None:
    # Under control the schedule decides who goes first; time has no say.
    if not actor.control.controlled:
        time.sleep(step.settings["duration"])


def set_log_level(actor: Actor, step: Step, call: Call) -> None:
    actor.context.driver.set_log_level(LOG_LEVELS.index(step.settings.get("level", "verbose")))


def capture_state(actor: Actor, step: Step, call: Call) -> None:
    for state in read_state(actor.sessions):
        if state["providers"][0] != state["provider"]:
            call.error = f"session {state['session']} now runs on {state['providers'][0]}, not {state['provider']}"


PERFORMERS: dict[str, Performer] = {
    "capture_state": capture_state,
    "create_session": create_session,
    "drop_session": drop_session,
    "end_profiling": end_profiling,
    "fork": fork,
    "replay": replay,
    "run": run,
    "run_async": run_async,
    "run_iobinding": run_iobinding,
    "set_log_level": set_log_level,
    "shrink_arena": run,
    "sleep": sleep,
    "start_profiling": start_profiling,
    "terminate": terminate,
}
