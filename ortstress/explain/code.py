"""Words for a finding in the user's own code: its source lines by thread, and whether the GIL would allow it."""

import dataclasses
import itertools
import json

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import FAILS
from ortstress.model import code
from ortstress.model.history import History
from ortstress.model.sites import STEP_ENTRY
from ortstress.model.steps import Idle, UsersCall
from ortstress.model.trial import Position, Step, Trial
from ortstress.search.hunt import Reproducer

_MAX_ROWS = 48
# Of rows that share a time, in this order.
_BEGINS, _RUNS, _IS_PREEMPTED = range(3)


def call_text(step: Step) -> str:
    action = step.action
    if not isinstance(action, UsersCall):
        return step.kind
    return code.call_text(action.function, action.argument_text(step.input))


def source_rows(outcome: Outcome, symptom: Symptom) -> list[tuple[int, str]]:
    """Each with its thread. Empty if the trial left no trail."""
    trial, history = outcome.trial, outcome.history
    if history.code is None or not history.code.trail:
        return []
    calls = [call for call in history.calls if 0 <= call.thread < len(trial.threads)]
    culprit = next((call for call in calls if (call.thread, call.step) == (symptom.thread, symptom.step)), None)
    timed = []
    for when, thread, text in history.code.trail:
        is_culprit = culprit is not None and (when, thread) == (culprit.end, culprit.thread)
        timed.append((when, _RUNS, thread, f"  {text} {FAILS}" if is_culprit else f"  {text}"))
    # After a deadlock, the calls that remain are skipped.
    returned = {(when, thread) for when, thread, _ in history.code.trail}
    for call in calls:
        if (call.end, call.thread) in returned or not call.traits.calls_code:
            timed.append((call.begin, _BEGINS, call.thread, call_text(trial.threads[call.thread].steps[call.step])))
    for switch in history.switches:
        assert trial.schedule is not None
        preemption = trial.schedule.preemptions[switch.preemption]
        if preemption.at.site != STEP_ENTRY:
            text = f"  preempted at {switch.where}" + (", while time passes" if preemption.timeouts else "")
            timed.append((switch.begin, _IS_PREEMPTED, preemption.thread, text))
    rows = [(thread, text) for _, _, thread, text in sorted(timed, key=lambda row: row[:2])]
    if not any(FAILS in text for _, text in rows):
        thread = rows[-1][0] if symptom.thread is None else symptom.thread
        rows.append((thread, f"{FAILS} {symptom.cause or symptom.kind}"))
    if len(rows) > _MAX_ROWS:
        rows = _folded(rows)
    return rows


def _folded(rows: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Both ends are kept, and between them the failure and the lines that touch what was raced."""
    half, folded = _MAX_ROWS // 2, []
    for is_kept, group in itertools.groupby(rows[half:-half], lambda row: code.CONTESTED in row[1] or FAILS in row[1]):
        stretch = list(group)
        folded += stretch if is_kept else [(stretch[0][0], f"… {len(stretch)} more")]
    return [*rows[:half], *folded, *rows[-half:]]


def closer_look(reproducer: Reproducer, outcome: Outcome) -> Outcome | None:
    """The trial once more, surveyed and with its accesses logged."""
    if outcome.subject.inventory is None or outcome.trial.schedule is None or outcome.history.code is None:
        return None
    trial = dataclasses.replace(outcome.trial.without_survey(), survey=True, logs_accesses=True)
    return reproducer.runner.look_at(outcome.subject, trial)


def code_notes(reproducer: Reproducer, outcome: Outcome, closer: Outcome | None) -> list[str]:
    notes = _gil_notes(reproducer, outcome, closer.history) if closer else []
    if name := outcome.history.code and outcome.history.code.differing_field:
        notes.append(
            f"Only `{name}` differs. If it may depend on how calls overlap, leave it out: "
            f"ignore=[{json.dumps(name)}] in race, or `ignore: [{json.dumps(name)}]` in the code block."
        )
    if outcome.trial.schedule and any(each.timeouts for each in outcome.trial.schedule.preemptions):
        notes.append("While time passes, a thread is slow: the others' sleeps end and their timeouts expire.")
    if outcome.trial.actions(Idle):
        notes.append("At `idle`, time passes with no call in progress: what has a deadline expires, and timers fire.")
    return notes


def _gil_notes(reproducer: Reproducer, outcome: Outcome, history: History) -> list[str]:
    """Moves each preemption that the GIL would not allow to the nearest places where it would, on both sides."""
    subject, trial = outcome.subject, outcome.trial
    if subject.inventory is None or not subject.inventory.has_gil or history.code is None:
        return []
    where = {switch.preemption: switch.where for switch in history.switches}
    for detour in history.code.detours:
        moved = (_moved(trial, detour.preemption, Position(site, nth)) for site, nth in detour.instead)
        if not any(reproducer.target_fault_in(reproducer.attempt(subject, each)) for each in moved):
            return [
                f"This needs a switch at {where.get(detour.preemption, 'a line')}, which the GIL of Python "
                f"{subject.build.python} never makes: it switches only at calls and loops. The race is real on "
                "free-threaded Python, or if an operand there releases the GIL, as a large array does."
            ]
    return []


def _moved(trial: Trial, number: int, position: Position) -> Trial:
    assert trial.schedule is not None
    preemptions = list(trial.schedule.preemptions)
    preemptions[number] = dataclasses.replace(preemptions[number], at=position)
    return dataclasses.replace(trial, schedule=dataclasses.replace(trial.schedule, preemptions=tuple(preemptions)))
