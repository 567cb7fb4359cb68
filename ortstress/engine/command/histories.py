"""Makes a history of what a run of a command left in shared memory and in its output."""

import os
import re
import signal
from collections.abc import Callable, Sequence

from ortstress.engine.command.processes import Cut, Ending
from ortstress.engine.postmortem import FAULTS, describe_deadlock, without_colour
from ortstress.engine.stacks import read_stacks
from ortstress.model import command
from ortstress.model.command import CommandPlan, Event
from ortstress.model.history import Call, Death, History
from ortstress.model.sites import STEP_ENTRY, Site, describe_site
from ortstress.model.trial import Trial
from ortstress.scheduler.exchange import Exchange

# More would only slow each trial of a program that loops.
_MOST_CALLS = 2000
# What linux/stacks.c calls the executable.
_EXECUTABLE = re.compile(r"^  python(?=\+0x[0-9a-f]+$)", re.MULTILINE)
_NOBODY_CAN_RUN = "every thread waits, and none is left to wake another"


def history_of(
    exchange: Exchange, plan: CommandPlan, trial: Trial, ending: Ending, output: Callable[[], str]
) -> History:
    result, status = exchange.result, ending.status
    is_deadlock = bool(result.is_deadlocked)
    history = exchange.history(None if isinstance(status, Cut) or is_deadlock or result.misuse else status)
    record = history.command
    assert record is not None
    record.was_forked = ending.was_forked
    history.calls, unfinished = _calls_in(record.events)
    if history.calls:
        history.calls[0].path = hash(tuple((call.thread, call.kind) for call in history.calls))
    for switch in history.switches:
        switch.where = describe_stop(switch.site, names_of(plan.modules))
    if record.status is not None and record.status == plan.normal_status:
        return history
    history.stderr = _EXECUTABLE.sub(lambda _: f"  {plan.executable}", without_colour(output()))
    if record.misuse is not None:
        return history
    if record.status is None:
        history.death = Death("hang", "", "running", [])
        history.death.waits_outside = status is Cut.TOO_LONG or (not is_deadlock and bool(result.waits_outside))
        if is_deadlock:
            history.death.deadlock = describe_deadlock(trial, history.stderr, names_of(plan.modules)) or _NOBODY_CAN_RUN
    elif -record.status in FAULTS:
        history.death = Death("crash", signal.Signals(-record.status).name, "running", [])
    if history.death is not None:
        _add_stacks(history, history.death, record.events)
        record.whereabouts = f"during {' and '.join(unfinished)}" if unfinished else "outside ORT's calls"
    return history


def names_of(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(os.path.basename, paths))


def describe_stop(site: Site, modules: Sequence[str]) -> str:
    if command.is_call_site(site):
        return f"{command.phase_at(site).name.lower()} {command.function_at(site)}"
    return "as it starts" if site == STEP_ENTRY else f"at {describe_site(site, modules)}"


def _calls_in(events: Sequence[Event]) -> tuple[list[Call], list[str]]:
    """And the functions of those that never returned."""
    calls: list[Call] = []
    under_way: dict[int, Call] = {}
    for kind, thread, step, site, _, _, time in events:
        if kind == command.CALL_BEGINS:
            under_way[thread] = Call(thread, step, command.function_at(site), "", begin=time)
            if len(calls) < _MOST_CALLS:
                calls.append(under_way[thread])
        elif kind == command.CALL_USES and thread in under_way:
            under_way[thread].begin = time  # a thread that is held before a call is not in it yet
        elif kind == command.CALL_ENDS and thread in under_way:
            under_way.pop(thread).end = time
    for call in under_way.values():
        call.end = max(event.time for event in events) + 1
    return calls, sorted({call.kind for call in under_way.values()})


def _add_stacks(history: History, death: Death, events: Sequence[Event]) -> None:
    """Those of ORT's idle threads are left out."""
    stacks = read_stacks(
        history.stderr, {each.value: each.thread for each in events if each.kind == command.THREAD_RUNS}
    )
    death.stacks = [stack for stack in stacks if stack.has_crashed or stack.thread is not None]
