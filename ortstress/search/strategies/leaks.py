"""Looks at memory three ways: under the scenario's own calls, under ever new shapes, and under new sessions.

A look is short unless memory still grows, so a model that does not leak pays little.
"""

import dataclasses
import math
from collections.abc import Iterator

from ortstress.engine.subject import Subject
from ortstress.model.memory import NEW_SESSIONS, NEW_SHAPES, SAME_CALLS, Look
from ortstress.model.steps import Action, CreateSession, Run
from ortstress.model.trial import Step, Thread, Trial
from ortstress.search.rounds import Assignment, Search

# Thousands of calls of a small model, or dozens of a large one.
_LOOK_SECONDS = 0.2
# Growth is watched for this share of the budget, within these limits.
_CONFIRM_SHARE = 0.25
_LEAST_CONFIRM_SECONDS = 1.5
_MOST_CONFIRM_SECONDS = 30.0
# The fewest passes that can show memory at rest: a warm-up, and two rounds.
_LEAST_PASSES = 4
# What the scenario did not ask for may take this share of the budget.
_UNASKED_SHARE = 0.1
# A cache of fewer shapes than this is full in moments.
_LEAST_SHAPES = 64
# ORT keeps a little for every shape. That is a leak if the whole range would add up to this much.
_LEAST_BYTES_OVER_A_RANGE = 4 << 20
# Where the scenario itself makes no new sessions, less than this for each would harm nobody.
_LEAST_BYTES_OF_UNASKED_SESSION = 1024


def search_leaks(given: Assignment) -> Search:
    subject = given.subject
    # A large model's looks are too expensive to repeat for each variant.
    taken = [essence_of(other, trial) for other in given.earlier if subject.is_large for trial in looks_at(other)]
    for trial in looks_at(subject):
        if essence_of(subject, trial) in taken:
            continue
        outcome = yield trial
        # The later looks make the same calls, and would only find the same fault under another name.
        if outcome.symptoms and trial.look.varies == SAME_CALLS:
            return


def looks_at(subject: Subject) -> list[Trial]:
    """None at lanes, which capture again whenever their threads start."""
    if subject.has_lanes:
        return []
    return [*_same_calls(subject), *_new_shapes(subject), *_new_sessions(subject)]


def essence_of(subject: Subject, trial: Trial) -> object:
    """Equal for looks of two variants that make the same kinds of call on the same sessions, and judge them alike."""
    return subject.plan.process, subject.plan.sessions, trial.look, {step.signature for step in trial.steps}


def _look(subject: Subject, threads: list[Thread], look: Look) -> Trial:
    share = _CONFIRM_SHARE * subject.variant.scenario.search.usual_seconds
    look = dataclasses.replace(look, confirm_seconds=min(_MOST_CONFIRM_SECONDS, max(_LEAST_CONFIRM_SECONDS, share)))
    return dataclasses.replace(subject.program(), threads=tuple(threads), leak_seconds=_LOOK_SECONDS, look=look)


def _is_cheap(subject: Subject, seconds: float) -> bool:
    return seconds <= max(_LOOK_SECONDS, _UNASKED_SHARE * subject.variant.scenario.search.usual_seconds)


def _is_repeatable(action: Action) -> bool:
    """A trace grows by design, and so may the state of the user's code. New sessions have a look of their own."""
    grows = action.profiles or action.writes_own_trace or action.calls_code
    return not (grows or action.is_idle or action.changes_lifetime or action.exits)


def _same_calls(subject: Subject) -> Iterator[Trial]:
    """Each thread's distinct steps, on as many inputs as there is time for: a leak may lie on one branch."""
    distinct = [
        list({step.signature: step for step in thread.steps if _is_repeatable(step.action)}.values())
        for thread in subject.threads
    ]
    seconds_per_input = _LEAST_PASSES * subject.plan.run_seconds * sum(map(len, distinct))
    most_inputs = max(1, int(_LOOK_SECONDS / max(seconds_per_input, 1e-9)))
    threads = []
    for offset, (thread, steps) in enumerate(zip(subject.threads, distinct, strict=True)):
        on_each_input = [
            dataclasses.replace(step, input=(offset + number) % subject.input_count(step))
            for step in steps
            for number in range(min(most_inputs, subject.input_count(step)))
        ]
        if on_each_input:
            threads.append(Thread(thread.name, tuple(on_each_input)))
    if threads:
        # In a new process the peak is this variant's alone.
        is_fresh = _is_cheap(subject, _LEAST_PASSES * subject.creation_seconds)
        yield dataclasses.replace(_look(subject, threads, Look()), fresh_process=is_fresh)


def _new_shapes(subject: Subject) -> Iterator[Trial]:
    for name in subject.program().sessions:
        shapes = math.prod(dim.high - dim.low + 1 for dim in subject.plan.sessions[name].ranges)
        if shapes >= _LEAST_SHAPES:
            look = Look(NEW_SHAPES, least_bytes=max(Look.least_bytes, _LEAST_BYTES_OVER_A_RANGE / shapes))
            trial = _look(subject, [Thread("new shapes", (Step.of(Run(), name),))], look)
            # A kept session would remember these shapes.
            yield dataclasses.replace(trial, sessions=(name,), reuse_sessions=False)


def _new_sessions(subject: Subject) -> Iterator[Trial]:
    program = subject.program()
    is_asked = any(step.action.changes_lifetime and not step.action.forks for step in program.steps)
    seconds = len(program.sessions) * (subject.creation_seconds + subject.plan.run_seconds)
    if program.sessions and (is_asked or _is_cheap(subject, _LEAST_PASSES * seconds)):
        steps = [Step.of(action, name) for name in program.sessions for action in (CreateSession(), Run())]
        look = Look(NEW_SESSIONS) if is_asked else Look(NEW_SESSIONS, least_bytes=_LEAST_BYTES_OF_UNASKED_SESSION)
        yield _look(subject, [Thread("new sessions", tuple(steps))], look)
