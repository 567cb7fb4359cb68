"""Lays a trial out with one column per thread."""

from collections.abc import Callable, Sequence

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import FAILS, Interleaving
from ortstress.explain.code import call_text, source_rows
from ortstress.model.history import Call, Death, Switch
from ortstress.model.sites import Site, describe_site
from ortstress.model.steps import TRAITS
from ortstress.model.trial import Position, Step

# A thread, and a line of text in its column.
Row = tuple[int, str]
# The lines that say where a site is.
Words = Callable[[Site], Sequence[str]]

# What fits a screen beside the rest of a finding.
_MAX_ROWS = 18
_ROWS_AFTER_FAILURE = 2


def step_text(step: Step | Call, with_session: bool) -> str:
    if isinstance(step, Step) and step.action.calls_code:
        return call_text(step)
    details = [name if value is True else f"{name}={value}" for name, value in getattr(step, "settings", {}).items()]
    if with_session and not TRAITS[step.kind].is_idle:
        details.insert(0, step.session)
    if isinstance(step, Step) and step.on_twin:
        details.append("second session")
    return f"{step.kind}({', '.join(details)})" if details else step.kind


def interleaving_of(outcome: Outcome, symptom: Symptom, words: Words = lambda site: ()) -> Interleaving:
    rows = source_rows(outcome, symptom)
    if not rows and outcome.history.death:
        rows = around_failure(_rows_of_plan(outcome, outcome.history.death, words))
    elif not rows:
        rows = around_failure(_rows_of_history(outcome, symptom, words))
    shown = sorted({thread for thread, _ in rows})
    named = outcome.history.code.thread_names if outcome.history.code else {}
    names = [named.get(thread) or outcome.trial.thread_name(thread) for thread in shown]
    return Interleaving(names, [(shown.index(thread), text) for thread, text in rows])


def around_failure(rows: list[Row]) -> list[Row]:
    failing = next((number for number, (_, text) in enumerate(rows) if FAILS in text), 0)
    start = max(0, min(failing + 1 + _ROWS_AFTER_FAILURE, len(rows)) - _MAX_ROWS)
    kept = rows[start : start + _MAX_ROWS]
    if later := len(rows) - start - len(kept):
        kept.append((kept[-1][0], f"… {later} more"))
    if start:
        kept.insert(0, (kept[0][0], f"… {start} earlier"))
    return kept


def _preempted(where: str, words: Sequence[str]) -> list[str]:
    return [f"  preempted at {where}", *(f"    {line}" for line in words)]


def _rows_of_history(outcome: Outcome, symptom: Symptom, words: Words) -> list[Row]:
    trial, history = outcome.trial, outcome.history
    timed = []
    for switch in history.switches:
        assert trial.schedule is not None
        preemption = trial.schedule.preemptions[switch.preemption]
        if preemption.at != Position():
            timed += [(switch.begin, preemption.thread, text) for text in _preempted(switch.where, words(switch.site))]
            timed += _started_meanwhile(outcome, switch, preemption.thread)
    calls = [call for call in history.calls if call.thread >= 0]
    moments = [call.begin for call in calls] + [time for time, _, _ in timed]
    for call in calls:
        steps = trial.threads[call.thread].steps if call.thread < len(trial.threads) else ()
        text = step_text(steps[call.step] if steps else call, len(trial.sessions) > 1)
        is_culprit = (call.thread, call.step) == (symptom.thread, symptom.step)
        ending = f" {FAILS} {symptom.kind}" if is_culprit else _result(call)
        if trial.schedule and any(call.begin < moment < call.end for moment in moments):
            timed += [(call.begin, call.thread, text), (call.end, call.thread, f"  returns{ending}")]
        else:
            timed.append((call.begin, call.thread, text + ending))
    return [(thread, text) for _, thread, text in sorted(timed, key=lambda row: row[0])]


def _started_meanwhile(outcome: Outcome, switch: Switch, preempted: int) -> list[tuple[int, int, str]]:
    """The work of threads that the program has no steps for, such as a pool's, while one thread stood still."""
    rows = []
    for started in outcome.history.started:
        is_alive = started.begin < switch.end and not 0 < started.end < switch.begin
        if started.thread != preempted and started.path and is_alive:
            rows.append((switch.begin + 1, started.thread, "works meanwhile"))
    if preempted >= len(outcome.trial.threads) and len(outcome.trial.threads) == 1:
        rows.append((switch.begin + 1, 0, "  works meanwhile"))
    return rows


def _result(call: Call) -> str:
    if not call.traits.profiles:
        return " → error" if call.error else ""
    if call.opened:
        return " → opened"
    return " → trace" if call.trace else " → no effect"


def _rows_of_plan(outcome: Outcome, death: Death, words: Words) -> list[Row]:
    """A dead process leaves no times, only how far each thread got. The schedule gives the order."""
    trial = outcome.trial
    turns = {index: _turns_of(outcome, index, death, words) for index in range(len(trial.threads))}
    order = [index for index in trial.schedule.order if index in turns] if trial.schedule else list(turns)
    rows = []
    for turn in range(max(map(len, turns.values()))):
        for index in order:
            if turn < len(turns[index]):
                rows += [(index, text) for text in turns[index][turn]]
    return rows


def _turns_of(outcome: Outcome, index: int, death: Death, words: Words) -> list[list[str]]:
    """One thread's lines, split wherever it gave way to another."""
    trial, steps = outcome.trial, outcome.trial.threads[index].steps
    done, is_inside = death.progress[index]
    preemptions = trial.schedule.preemptions if trial.schedule else ()
    turns: list[list[str]] = [[]]
    if not steps:
        return turns
    for number in range(max(0, done - _MAX_ROWS), done + is_inside):
        stops = [each.at for each in preemptions if (each.thread, each.step) == (index, number)]
        turns += [[] for at in stops if at == Position()]
        turns[-1].append(step_text(steps[number % len(steps)], len(trial.sessions) > 1))
        for at in stops:
            if at != Position():
                site = at.address or at.site
                where = describe_site(site, outcome.subject.build.modules)
                if at.instructions:
                    where += f" + {at.instructions} instructions"
                turns[-1] += _preempted(where, words(site))
                turns.append([])
    if is_inside:
        turns[-1].append(f"  {FAILS} in flight at the {death.kind}")
    return turns
