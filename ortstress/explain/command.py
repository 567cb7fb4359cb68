"""Words for a finding in a command: its threads' calls side by side, and their stacks."""

import os
from collections.abc import Iterator, Sequence

from ortstress.checks.evidence import Symptom
from ortstress.engine.command.processes import CORE_NAME
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import FAILS, Finding, Interleaving, NamedStack
from ortstress.explain.interleaving import around_failure
from ortstress.explain.names import Place, locate
from ortstress.model.command import CommandPlan, CommandRecord
from ortstress.model.contract import MISUSE, USER_CODE
from ortstress.model.history import Switch
from ortstress.model.sites import is_native, module_of, offset_of
from ortstress.text import plural

_MOST_FRAMES = 12
_MOST_STACKS = 6
_SHOWN_OUTPUT_LINES = 3
_SHOWN_CALLS = ("Run", "CreateSession", "ReleaseSession", "ReleaseEnv", "Bind")
# A frame of these says nothing of the program.
_WRAPPERS = ("std::", "__gnu_cxx::", "__gthread", "Ort::", "core::", "alloc::", "ort::", "_GLOBAL")
# Each frame's library and offset.
_Frames = Sequence[tuple[str, int]]


def describe_command(finding: Finding, outcome: Outcome, symptom: Symptom) -> None:
    """All that needs no names from the program's files."""
    history = outcome.history
    finding.threads = max(1, _record_of(outcome).threads)
    finding.steps = len(history.calls)
    if symptom.kind == "misuse":
        finding.contract, finding.contract_reason = MISUSE, "the program was ended before it could do any damage"
    else:
        finding.contract, finding.contract_reason = USER_CODE, "the program decides how it uses ORT and how it ends"
    finding.interleaving = _interleaving(outcome, symptom, {})


def name_places(finding: Finding, outcome: Outcome, symptom: Symptom) -> None:
    plan, trial = _plan_of(outcome), outcome.trial
    assert trial.schedule is not None
    stacks = [(title, _named(frames, exact)) for title, frames, exact in _stacks_at_the_end(outcome) if frames]
    nearest: dict[int, Place] = {}
    for switch in outcome.history.switches:
        places = _named(_frames_at(switch, plan), is_native(switch.site))
        thread = trial.thread_name(trial.schedule.preemptions[switch.preemption].thread)
        stacks.append((f"{thread}, where it was preempted", places))
        if place := _nearest_own(places, plan):
            nearest[switch.preemption] = place
    stacks = [(title, places) for title, places in stacks if places][:_MOST_STACKS]
    finding.stacks = [NamedStack(title, [str(place) for place in places]) for title, places in stacks]
    finding.interleaving = _interleaving(outcome, symptom, nearest)
    own = [(title, place) for title, places in stacks if (place := _nearest_own(places, plan))]
    if own and "meanwhile" not in own[0][0]:
        finding.function, finding.function_is_guess = own[0][1].function, own[0][1].is_guess
    finding.notes = [f"{title}: {_words(place)}" for title, place in own if "preempted" not in title]
    finding.notes += _notes(outcome)


def _notes(outcome: Outcome) -> Iterator[str]:
    record = _record_of(outcome)
    if record.held_timeouts:
        yield f"While a thread was held, {plural(record.held_timeouts, 'wait')} of the others timed out."
    if outcome.history.control_losses:
        yield "A thread blocked in something that the scheduler does not model, and was let go."
    output = outcome.history.stderr.partition("\nNative thread ")[0].partition("ortstress-deadlock")[0]
    for line in [line for line in output.splitlines() if line.strip()][-_SHOWN_OUTPUT_LINES:]:
        yield f"Output: {line[:200]}"


def _stacks_at_the_end(outcome: Outcome) -> Iterator[tuple[str, _Frames, bool]]:
    """Each with its title, and whether its first frame is an instruction, and not a return address."""
    misuse, death = _record_of(outcome).misuse, outcome.history.death

    def who(thread: int | None) -> str:
        return "an unscheduled thread" if thread is None or thread < 0 else outcome.trial.thread_name(thread)

    for side in (misuse.later, misuse.earlier) if misuse else ():
        yield f"{who(side.thread)}, in {side.function or 'exit'}", side.frames, False
    for stack in sorted(death.stacks, key=lambda each: not each.has_crashed) if death else ():
        title = f"{who(stack.thread)}, {'which crashed' if stack.has_crashed else 'meanwhile'}"
        yield title, [(frame.library, frame.offset) for frame in stack.frames], True


def _frames_at(switch: Switch, plan: CommandPlan) -> _Frames:
    sites = [switch.site, *(site for site in switch.stack if site != switch.site)]
    return [
        (plan.modules[module_of(site) - 1], offset_of(site))
        for site in sites
        if 0 < module_of(site) <= len(plan.modules)
    ]


def _named(frames: _Frames, starts_at_instruction: bool) -> list[Place]:
    """From where the scheduler's own frames end."""
    is_ours = [os.path.basename(library) == CORE_NAME for library, _ in frames]
    first = 0
    if any(is_ours) and all(
        ours or "/libc." in library for ours, (library, _) in zip(is_ours[: is_ours.index(True)], frames, strict=False)
    ):
        first = is_ours.index(True)
    kept = [depth for depth in range(first, len(frames)) if not is_ours[depth]][:_MOST_FRAMES]
    return [locate(*frames[depth], returned_to=depth > 0 or not starts_at_instruction) for depth in kept]


def _nearest_own(places: Sequence[Place], plan: CommandPlan) -> Place | None:
    """The innermost frame of the program itself that has a name."""
    own = {os.path.basename(path).partition(".")[0] for path in plan.modules[1:]}
    named = (place for place in places if place.module in own and place.function)
    return next((place for place in named if not place.function.startswith(_WRAPPERS)), None)


def _words(place: Place) -> str:
    return ", ".join(filter(None, [f"in {place.name}", place.source]))


def _interleaving(outcome: Outcome, symptom: Symptom, nearest: dict[int, Place]) -> Interleaving:
    history, schedule, misuse = outcome.history, outcome.trial.schedule, _record_of(outcome).misuse
    assert schedule is not None
    involved = {misuse.later.function, misuse.earlier.function} if misuse else set()
    timed = [
        (call.begin, call.thread, call.kind)
        for call in history.calls
        if call.kind in involved or (call.kind.startswith(_SHOWN_CALLS) and "Options" not in call.kind)
    ]
    for switch in history.switches:
        thread = schedule.preemptions[switch.preemption].thread
        timed.append((switch.begin, thread, f"  preempted {switch.where}"))
        if switch.preemption in nearest:
            timed.append((switch.begin, thread, f"    {_words(nearest[switch.preemption])}"))
        if switch.end > switch.begin:
            timed.append((switch.end, thread, "  goes on"))
    rows = [(thread, text) for _, thread, text in sorted(timed, key=lambda row: row[0])]
    crashed = [stack.thread for stack in history.death.stacks if stack.has_crashed] if history.death else []
    culprit = next((thread for thread in (symptom.thread, *crashed) if thread is not None and thread >= 0), None)
    rows.append((culprit if culprit is not None else rows[-1][0] if rows else 0, f"{FAILS} {symptom.kind}"))
    rows = around_failure(rows)
    shown = sorted({thread for thread, _ in rows})
    return Interleaving(
        [*map(outcome.trial.thread_name, shown)], [(shown.index(thread), text) for thread, text in rows]
    )


def _record_of(outcome: Outcome) -> CommandRecord:
    assert outcome.history.command is not None
    return outcome.history.command


def _plan_of(outcome: Outcome) -> CommandPlan:
    assert outcome.subject.plan.command is not None
    return outcome.subject.plan.command
