"""PCT: random priorities, and a few random points at which the running thread drops to the lowest.

After Burckhardt, Kothari, Musuvathi and Nagarakatte, ASPLOS 2010. It departs from the paper in
three ways, so the paper's bound does not hold. A change point is a place in one thread's step, not
a count of all events, so that it survives shrinking. The step is drawn first, so that a short step
is as likely as a long one. And a change point may lie some instructions past a point.
"""

import dataclasses
import itertools

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.sites import STEP_ENTRY
from ortstress.model.trial import Position, Preemption, Schedule, Trial
from ortstress.search.callbacks import search_callback_deadlock
from ortstress.search.rounds import Assignment, Search, draw_position, positions_of, shortened

# A survey costs about two trials, and fixes the inputs of those that follow it.
_TRIALS_PER_SURVEY = 40
# Few real faults need more than two or three.
_MAX_CHANGE_POINTS = 4
# Most stretches between two points are shorter than this.
_MAX_INSTRUCTIONS = 40
# Of the signals that find several waiters, the first so many wake one at random.
_MAX_WAKES = 8


def search_priorities(given: Assignment) -> Search:
    subject, rng = given.subject, given.rng
    for number in itertools.count():
        program = shortened(subject.program(rng))
        count = len(program.threads)
        first = Schedule(tuple(rng.sample(range(count), count)))
        survey = yield dataclasses.replace(program, schedule=first, survey=True)
        sites = {(call.thread, call.step): sorted(call.sites) for call in survey.history.calls}
        steps = [(index, step) for index, thread in enumerate(program.threads) for step in range(len(thread.steps))]
        batch = []
        for _ in range(_TRIALS_PER_SURVEY):
            preemptions = []
            for place in sorted(rng.choices(steps, k=rng.randint(1, _MAX_CHANGE_POINTS))):
                at = draw_position(sites.get(place) or [STEP_ENTRY], rng)
                instructions = rng.randint(1, _MAX_INSTRUCTIONS) if rng.random() < 0.3 else 0
                preemptions.append(Preemption(*place, Position(at.site, at.nth, instructions=instructions)))
            order = tuple(rng.sample(range(count), count))
            wakes = tuple(rng.randrange(count) for _ in range(min(survey.history.wake_choices, _MAX_WAKES)))
            schedule = Schedule(order, tuple(preemptions), wakes)
            batch.append(dataclasses.replace(program, schedule=schedule))
        if not number:
            yield from search_callback_deadlock(subject, survey)
        opening = [] if number else [_part_way(program, survey)]
        yield [*opening, *batch[:-1], _as_first_runs(subject, batch[-1])]


def _part_way(program: Trial, survey: Outcome) -> Trial:
    """Many faults need no more than a run that is under way while the other threads do all that they do."""
    runs = [call for call in survey.history.calls if call.traits.runs and call.sites and call.step == 0]
    stops = [
        Preemption(call.thread, 0, positions_of(call.sites)[len(call.sites) * number // (len(runs) + 1)])
        for number, call in enumerate(runs, 1)
    ]
    first = [stop.thread for stop in stops]
    order = tuple(dict.fromkeys([*first, *range(len(program.threads))]))
    return dataclasses.replace(program, schedule=Schedule(order, tuple(stops)))


def _as_first_runs(subject: Subject, trial: Trial) -> Trial:
    """Some races get one chance per process."""
    if subject.allows_template:
        return dataclasses.replace(trial, from_template=True)
    return trial if subject.is_large else dataclasses.replace(trial, fresh_process=True, reuse_sessions=False)
