"""Lays a trial out with one column per thread."""

from ortstress.checks.evidence import Symptom
from ortstress.data.history import Call, Death
from ortstress.data.sites import STEP_ENTRY, describe_site
from ortstress.data.steps import TRAITS
from ortstress.data.trial import Step
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import FAILS, Interleaving

_MAX_ROWS = 14


def step_text(step: Step | Call, with_session: bool) -> str:
    settings = [name if value is True else f"{name}={value}" for name, value in getattr(step, "settings", {}).items()]
    details = [step.session] * (with_session and not TRAITS[step.kind].is_idle) + settings
    return f"{step.kind}({', '.join(details)})" if details else step.kind


def interleaving_of(outcome: Outcome, symptom: Symptom) -> Interleaving:
    death = outcome.history.death
    rows = _rows_of_plan(outcome, death) if death else _rows_of_history(outcome, symptom)
    if len(rows) > _MAX_ROWS:
        failing = next((number for number, (_, text) in enumerate(rows) if FAILS in text), 0)
        start = max(0, min(failing - _MAX_ROWS + 3, len(rows) - _MAX_ROWS))
        before, after, rows = rows[:start], rows[start + _MAX_ROWS :], rows[start : start + _MAX_ROWS]
        rows = [(rows[0][0], f"… {len(before)} earlier")] * bool(before) + rows
        rows += [(rows[-1][0], f"… {len(after)} more")] * bool(after)
    shown = sorted({thread for thread, _ in rows})
    names = [outcome.trial.thread_name(thread) for thread in shown]
    return Interleaving(names, [(shown.index(thread), text) for thread, text in rows])


def _rows_of_history(outcome: Outcome, symptom: Symptom) -> list[tuple[int, str]]:
    trial, history = outcome.trial, outcome.history
    timed = []
    for switch in history.switches:
        assert trial.schedule is not None
        preemption = trial.schedule.preemptions[switch.preemption]
        if preemption.at.site != STEP_ENTRY:
            timed.append((switch.begin, preemption.thread, f"  preempted at {switch.where}"))
    calls = [call for call in history.calls if call.thread >= 0]
    moments = sorted([call.begin for call in calls] + [time for time, _, _ in timed])
    for call in calls:
        steps = trial.threads[call.thread].steps if call.thread < len(trial.threads) else ()
        text = step_text(steps[call.step] if steps else call, len(trial.sessions) > 1)
        is_culprit = (call.thread, call.step) == (symptom.thread, symptom.step)
        ending = f" {FAILS} {symptom.kind}" if is_culprit else _result(call)
        if trial.schedule and any(call.begin < moment < call.end for moment in moments):
            timed += [(call.begin, call.thread, text), (call.end, call.thread, f"  returns{ending}")]
        else:
            timed.append((call.begin, call.thread, text + ending))
    return [(thread, text) for _, thread, text in sorted(timed)]


def _result(call: Call) -> str:
    if not call.traits.profiles:
        return " → error" if call.error else ""
    if call.opened:
        return " → opened"
    return " → trace" if call.trace else " → no effect"


def _rows_of_plan(outcome: Outcome, death: Death) -> list[tuple[int, str]]:
    """A dead process leaves no times, only how far each thread got. The schedule gives the order."""
    trial, modules = outcome.trial, outcome.subject.build.modules
    preemptions = trial.schedule.preemptions if trial.schedule else ()
    turns: dict[int, list[list[str]]] = {}
    for index, (thread, (done, inside)) in enumerate(zip(trial.threads, death.progress, strict=True)):
        turns[index] = [[]]
        for number in range(max(0, done - _MAX_ROWS), done + inside) if thread.steps else ():
            stops = [p.at for p in preemptions if (p.thread, p.step) == (index, number)]
            turns[index] += [[] for at in stops if at.site == STEP_ENTRY]
            turns[index][-1].append(step_text(thread.steps[number % len(thread.steps)], len(trial.sessions) > 1))
            for at in filter(lambda at: at.site != STEP_ENTRY, stops):
                further = f" + {at.instructions} instructions" * bool(at.instructions)
                turns[index][-1].append(f"  preempted at {describe_site(at.address or at.site, modules)}{further}")
                turns[index].append([])
        if inside:
            turns[index][-1].append(f"  {FAILS} in flight at the {death.kind}")
    order = trial.schedule.order if trial.schedule else list(turns)
    longest = max(map(len, turns.values()))
    return [
        (index, text)
        for turn in range(longest)
        for index in order
        for part in turns[index][turn : turn + 1]
        for text in part
    ]
