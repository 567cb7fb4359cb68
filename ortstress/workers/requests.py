"""What the steps that make a Run have in common."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from ortstress.model.history import Call
from ortstress.model.steps import Action
from ortstress.workers.actor import Actor
from ortstress.workers.sessions import Instance


def run_options(actor: Actor, action: Action, call: Call) -> Any:
    options = actor.context.driver.run_options()
    # If ORT reads freed options, a tag makes that crash at once, which would hide every other fault.
    if not action.is_async:
        options.logid = f"{actor.index}/{call.step}"
    if actor.run_log_level is not None:
        options.log_severity_level = actor.run_log_level
    for key, value in action.run_config.items():
        options.add_run_config_entry(key, value)
    if action.writes_own_trace:
        call.trace_prefix = actor.context.trace_prefix(action.chosen_prefix)
        options.profile(call.trace_prefix)
    return options


@contextlib.contextmanager
def terminable(actor: Actor, instance: Instance, call: Call, options: Any) -> Iterator[None]:
    instance.in_flight[actor.index] = (call, options)
    call.begin = time.monotonic_ns()
    try:
        yield
    finally:
        del instance.in_flight[actor.index]
