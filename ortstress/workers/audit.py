"""Runs an audit: each thread takes its one step in turn, while shared memory is watched.

Each step has a thread of its own, so that what an earlier step left in thread-local storage does not look shared.
"""

import contextlib
import dataclasses
import itertools
import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.adapters.session_hook import Creation, listen
from ortstress.model.audit import Access, Audit
from ortstress.model.history import History
from ortstress.model.plan import Plan
from ortstress.model.trial import Trial
from ortstress.scheduler.audit import begin_audit, has_overflowed, watch_reads, watched_copy, watching
from ortstress.scheduler.binding import CoreUnavailable
from ortstress.targets.interface import RunningCode
from ortstress.workers.actor import Actor
from ortstress.workers.context import PlanContext
from ortstress.workers.trial import RunningTrial, control_for

_KERNEL_SUFFIX = "_kernel_time"


async def run_audit(context: PlanContext, trial: Trial, code: RunningCode | None = None) -> History:
    audit = trial.audit
    assert audit is not None
    try:
        begin_audit(audit)
    except CoreUnavailable as reason:
        return History(audit_problem=str(reason))
    context.plan = _for_audit(context.plan, audit)
    if code is not None:
        listen(_create_without_arena)
    control = control_for(context, trial, code is not None)
    running = RunningTrial(context, dataclasses.replace(trial, shares_inputs=True), control, code)
    for feed in running.shared_feeds.values():
        feed.update({name: watched_copy(value) for name, value in feed.items() if isinstance(value, np.ndarray)})
    turns = [control.Event() for _ in range(len(trial.threads) + 1)]
    turns[0].set()
    # A thread ends with its signals blocked, and a fault on a watched page would then be fatal.
    all_done = threading.Barrier(len(trial.threads))

    def take_watched_step(actor: Actor) -> None:
        (step,) = actor.thread.steps
        control.enter(actor.index)
        try:
            turns[actor.index].wait()
            if not (audit.shards or audit.names_nodes):
                watch_reads(_worth_readers(running.actors, is_last=actor is running.actors[-1]))
            with watching(audit, step.action) as accesses:
                actor.calls += actor.take_steps(await_each=True)
            actor.calls[-1].accesses = accesses
        finally:
            turns[actor.index + 1].set()
            control.leave()
            all_done.wait()

    await running.start_together(take_watched_step)
    history = running.finish()
    history.control_losses = 0  # the steps keep their order through any
    if has_overflowed():
        history.audit_problem = "a step writes shared memory from more instructions than can be listed"
    if audit.names_nodes:
        _name_nodes(history)
    return history


def _worth_readers(actors: Sequence[Actor], is_last: bool) -> list[Access]:
    """Routine writes lie on pages that a Run reads all the time, so only one step is slowed by watching those."""
    accesses = [access for actor in actors for call in actor.calls for access in call.accesses]
    writes = [access for access in accesses if not access.is_read and access.memory != "input"]
    suspects = [write for write in writes if not write.is_routine]
    if not is_last:
        return suspects
    # The latest first, since a script ends in a run that looks at what the step before it did.
    return suspects + [write for write in reversed(writes) if write.is_routine and not write.is_atomic]


def _for_audit(plan: Plan, audit: Audit) -> Plan:
    """An arena hands old memory out again, which would make every tensor look shared."""
    options: dict[str, Any] = {"enable_cpu_mem_arena": False}
    if audit.names_nodes:
        options["enable_profiling"] = True
    config = {"session.use_env_allocators": "0"} if plan.process.shared_allocator else {}
    sessions = {
        name: dataclasses.replace(session, options=session.options | options, config=session.config | config)
        for name, session in plan.sessions.items()
    }
    return dataclasses.replace(plan, sessions=sessions)


def _create_without_arena(creation: Creation, create: Callable[[], None]) -> None:
    """The same, for the sessions of the user's code."""
    import onnxruntime

    creation.options = creation.options or onnxruntime.SessionOptions()
    creation.options.enable_cpu_mem_arena = False
    create()


def _name_nodes(history: History) -> None:
    """By time: the innermost kernel whose span holds the access."""
    if history.wall_offset is None:
        return
    kernels = []
    for window in history.windows:
        origin = window.clock - history.wall_offset
        with contextlib.suppress(OSError, ValueError):  # a trace that ORT broke names nothing
            for event in json.loads(Path(window.path).read_bytes()):
                if event["name"].endswith(_KERNEL_SUFFIX):
                    # ORT truncates the start and the duration separately.
                    begin, end = origin + 1000 * event["ts"], origin + 1000 * (event["ts"] + event["dur"] + 2)
                    kernels.append((begin, end, event["name"].removesuffix(_KERNEL_SUFFIX), event["args"]["op_name"]))
    for access in itertools.chain.from_iterable(call.accesses for call in history.calls):
        around = [kernel for kernel in kernels if kernel[0] <= access.time <= kernel[1]]
        if around:
            _, _, access.node, access.op_type = max(around)
