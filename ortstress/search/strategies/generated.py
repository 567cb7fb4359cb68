"""Hypothesis draws programs and their schedules, for `ortstress run` and for users' tests.

A program is the scenario's with threads and steps left out, so it does nothing that the scenario
would not. Every choice shrinks towards leaving something out. A preemption is drawn with its step
and names a site, not a count, so it keeps its meaning while the steps around it go.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import hypothesis
from hypothesis import strategies as st

from ortstress.engine.subject import Subject
from ortstress.model.trial import Position, Preemption, Schedule, Step, Thread, Trial
from ortstress.search.boundary import PAIRS_AT_ONCE, Boundaries, search_boundaries
from ortstress.search.pairs import VICTIM, pairs_of
from ortstress.search.rounds import Assignment, Search, Steps, interleave, shortened, unordered_positions

# Hypothesis begins each run with simple examples, and needs this many to reach larger ones.
_EXAMPLES_PER_BATCH = 25


@dataclass(frozen=True)
class StepPositions:
    """Positions by step signature: every point, and those beside a boundary."""

    points: Mapping[str, Sequence[Position]]
    landmarks: Mapping[str, Sequence[Position]]


def survey_positions(subject: Subject, boundary_trials: int) -> Steps[StepPositions]:
    program = shortened(subject.program())
    order = tuple(range(len(program.threads)))
    survey = yield dataclasses.replace(program, schedule=Schedule(order), survey=True)
    points: dict[str, list[Position]] = {}
    for call in survey.history.calls:
        if call.sites:
            points.setdefault(program.threads[call.thread].steps[call.step].signature, unordered_positions(call.sites))
    found = Boundaries()
    landmarks: dict[str, dict[Position, None]] = defaultdict(dict)
    search = interleave((search_boundaries(pair, found) for pair in pairs_of(program)), PAIRS_AT_ONCE)
    trial = next(search, None)
    for _ in range(boundary_trials):
        if trial is None or trial.schedule is None:
            break
        outcome = yield trial
        has_failed = outcome.symptoms and not trial.survey
        for preemption in trial.schedule.preemptions:
            if has_failed and preemption.thread == VICTIM:
                landmarks[trial.threads[VICTIM].steps[-1].signature][preemption.at] = None
        try:
            trial = search.send(outcome)
        except StopIteration:
            break
    # Where a trial has failed already, that is the most telling place, and it is not diluted.
    failing = set(landmarks)
    for pair, position in found.landmarks:
        if (signature := pair.situation(VICTIM)[-1]) not in failing:
            landmarks[signature][position] = None
    return StepPositions(points, {signature: list(positions) for signature, positions in landmarks.items()})


@st.composite
def trials(draw: st.DrawFn, subject: Subject, positions: StepPositions) -> Trial:
    program = shortened(subject.program())
    threads: list[Thread] = []
    preemptions, ranks = [], []
    for thread in program.threads:
        # The same choices are drawn for what is left out, so that shrinking one never shifts another.
        keep_thread, rank = draw(st.integers(0, 3)), draw(st.integers(0, len(program.threads)))
        steps: list[Step] = []
        for step in thread.steps:
            keep, preempt, which, instructions, given = (draw(choice) for choice in _STEP_CHOICES)
            if not (keep_thread and keep):
                continue
            near_boundary = positions.landmarks.get(step.signature) if preempt in (3, 4) else None
            places = near_boundary or positions.points.get(step.signature) or [Position()]
            if preempt >= 3:
                at = places[which % len(places)]
                at = at if near_boundary else dataclasses.replace(at, instructions=instructions)
                preemptions.append(Preemption(len(threads), len(steps), at))
            steps.append(dataclasses.replace(step, input=given % subject.input_count(step)))
        if steps:
            threads.append(Thread(thread.name, tuple(steps)))
            ranks.append(rank)
    threads = threads or [Thread(program.threads[0].name, program.threads[0].steps[:1])]
    used = {step.session for thread in threads for step in thread.steps}
    keep_idle = draw(st.booleans())
    return dataclasses.replace(
        program,
        sessions=tuple(name for name in program.sessions if name in used or (keep_idle and not subject.has_lanes)),
        threads=tuple(threads),
        schedule=Schedule(tuple(sorted(range(len(threads)), key=(ranks or [0]).__getitem__)), tuple(preemptions)),
    )


_STEP_CHOICES = (
    st.integers(0, 3),
    st.integers(0, 5),
    st.integers(0, 1 << 16),
    st.integers(0, 30),
    st.integers(0, 31),
)


def search_generated(given: Assignment) -> Search:
    subject, rng = given.subject, given.rng
    positions = yield from survey_positions(subject, boundary_trials=0)
    while True:
        yield _examples(trials(subject, positions), rng.getrandbits(64))


def _examples(strategy: st.SearchStrategy[Trial], seed: int) -> list[Trial]:
    drawn: list[Trial] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_EXAMPLES_PER_BATCH,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(trial: Trial) -> None:
        drawn.append(trial)

    collect()
    # The first is always the smallest possible.
    return drawn[1:] or drawn
