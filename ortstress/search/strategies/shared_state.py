"""Preempts the user's code beside the attributes, items and globals that its threads share.

A survey ranks every place that a thread passes. Each place beside shared state is tried alone, then with a second
preemption in another thread, and then the other places are tried. After that, schedules are drawn from them all.
"""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from ortstress.data.code import PRIVATE, Stop
from ortstress.data.sites import STEP_ENTRY
from ortstress.data.trial import Preemption, Schedule, Thread, Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.search.pairs import pairs_of
from ortstress.search.rounds import Assignment, Round, Search, Steps, interleave, shortened

# Programs that take turns, so that one with many places does not starve the rest.
_PROGRAMS_AT_ONCE = 8
# Of a program's threads, those that get to run first. Threads of one actor are much alike.
_MAX_LEADERS = 4
# Two preemptions: the first at one of so many places, and the second at one of so many in each other thread.
_FIRST_PLACES = 24
_SECOND_PLACES = 12
_COARSE_FRACTIONS = (0.6, 0.85)
_TRIALS_PER_SURVEY = 20
_MAX_PREEMPTIONS = 4
# By rank: how much likelier a place is to be drawn.
_WEIGHTS = (12.0, 4.0, 1.0)


def search_shared_state(given: Assignment) -> Search:
    subject = given.subject
    if subject.plan.code is None:
        return
    yield from interleave(map(_search_program, _programs(subject)), _PROGRAMS_AT_ONCE)
    while True:
        yield from _search_at_random(shortened(subject.program(given.dice)), given.dice)


def _programs(subject: Subject) -> Iterator[Trial]:
    """Each with its victim as the first thread to run."""
    whole = shortened(subject.program())
    count = len(whole.threads)
    kinds = {tuple(step.signature for step in whole.threads[index].steps): index for index in reversed(range(count))}
    leaders = sorted(kinds.values())[:_MAX_LEADERS]
    wholes = [_in_order(whole, [*range(first, count), *range(first)]) for first in leaders]
    duels = [_in_order(pair.program, [0, 1]) for pair in pairs_of(whole)]
    seen = []
    for program in [*duels[:1], *wholes, *duels[1:]]:
        # Some races need different arguments, and some, as in a cache, the same.
        for variant in (_with_inputs(subject, program, apart=True), _with_inputs(subject, program, apart=False)):
            assert variant.schedule is not None
            shape = [variant.threads[index].steps for index in variant.schedule.order]
            if shape not in seen and any(step.action.calls_code for step in variant.steps):
                seen.append(shape)
                yield variant


def _in_order(program: Trial, order: Sequence[int]) -> Trial:
    return dataclasses.replace(program, schedule=Schedule(tuple(order)))


def _with_inputs(subject: Subject, program: Trial, apart: bool) -> Trial:
    threads = []
    for index, thread in enumerate(program.threads):
        steps = [
            dataclasses.replace(step, input=(index + number) % subject.input_count(step) if apart else 0)
            for number, step in enumerate(thread.steps)
        ]
        threads.append(Thread(thread.name, tuple(steps)))
    return dataclasses.replace(program, threads=tuple(threads))


def _preempted(program: Trial, *stops: Stop, survey: bool = False) -> Trial:
    assert program.schedule is not None
    preemptions = tuple(Preemption(stop.thread, stop.step, stop.position) for stop in stops)
    return dataclasses.replace(program, schedule=Schedule(program.schedule.order, preemptions), survey=survey)


def _survey(program: Trial, *stops: Stop) -> Steps[list[Stop]]:
    """The most promising first."""
    outcome: Outcome = yield _preempted(program, *stops, survey=True)
    return sorted(outcome.history.code.stops if outcome.history.code else [], key=lambda stop: stop.rank)


def _search_program(program: Trial) -> Round:
    assert program.schedule is not None
    victim = program.schedule.order[0]
    stops = yield from _survey(program)
    own = [stop for stop in stops if stop.thread == victim or stop.thread >= len(program.threads)]
    shared = [stop for stop in own if stop.rank < PRIVATE]
    surest = [stop for stop in shared if stop.rank == shared[0].rank]
    yield from _each(_preempted(program, stop) for stop in surest)
    if any(stop.thread >= len(program.threads) for stop in shared):
        yield from _search_late_arrival(program)
    nearby = (_preempted(program, stop) for stop in shared[len(surest) :])
    yield from _each(_midway(program, [stop for stop in surest if stop.ahead], stops))
    yield from interleave([_search_conflicts(program, shared), _each(nearby)], 2)
    rest = (_preempted(program, stop) for stop in own[len(shared) :])
    yield from interleave([_each(rest), _search_twice(program, shared)], 2)


def _each(trials: Iterator[Trial]) -> Round:
    for trial in trials:  # noqa: UP028 (a plain iterator cannot be sent the outcomes)
        yield trial


def _search_late_arrival(program: Trial) -> Round:
    """A started thread runs only once all callers wait. So the last is held back, and arrives while it is at work."""
    assert program.schedule is not None
    late = Stop(program.schedule.order[-1], 0, STEP_ENTRY, 0, PRIVATE)
    stops = yield from _survey(program, late)
    shared = [stop for stop in stops if stop.thread >= len(program.threads) and stop.rank < PRIVATE]
    for stop in _spread(shared, _FIRST_PLACES):
        yield _preempted(program, late, stop)


def _midway(program: Trial, firsts: Sequence[Stop], stops: Sequence[Stop]) -> Iterator[Trial]:
    """Where two preemptions are needed, the second often has a wide window. So a few coarse ones come first."""
    for fraction in _COARSE_FRACTIONS:
        for first in _spread(firsts, _FIRST_PLACES):
            others = [stop for stop in stops if stop.thread != first.thread and stop.rank < PRIVATE]
            best = [stop for stop in others if (stop.rank, stop.thread) == (others[0].rank, others[0].thread)]
            if best:
                yield _preempted(program, first, best[int(fraction * len(best))])


def _search_conflicts(program: Trial, stops: Sequence[Stop]) -> Round:
    """The victim and a rival each stand before an access to the same state, and the victim's comes first."""
    # Writes go first, and of those the last: a thread that is nearly done undoes what a rival has just relied on.
    firsts = sorted((stop for stop in reversed(stops) if stop.ahead), key=lambda stop: not any(stop.ahead.values()))
    for first in firsts[:_FIRST_PLACES]:
        later = yield from _survey(program, first)
        seconds = [stop for stop in later if stop.thread != first.thread and stop.conflicts_with(first)]
        for second in _spread(seconds, _SECOND_PLACES):
            yield _preempted(program, first, second)


def _search_twice(program: Trial, firsts: Sequence[Stop]) -> Round:
    """The others may take a path that they take only while the victim stands there, so they are surveyed again."""
    for first in _spread(firsts, _FIRST_PLACES):
        stops = yield from _survey(program, first)
        for thread in sorted({stop.thread for stop in stops} - {first.thread}):
            shared = [stop for stop in stops if stop.thread == thread and stop.rank < PRIVATE]
            for second in _spread(shared, _SECOND_PLACES):
                yield _preempted(program, first, second)


def _spread(stops: Sequence[Stop], most: int) -> Sequence[Stop]:
    """Evenly over the places of the best rank, if those alone are too many."""
    best = [stop for stop in stops if stop.rank == stops[0].rank]
    if len(best) <= most:
        return stops[:most]
    return [best[number * len(best) // most] for number in range(most)]


def _search_at_random(program: Trial, dice: random.Random) -> Search:
    count = len(program.threads)
    program = _in_order(program, dice.sample(range(count), count))
    stops = yield from _survey(program)
    if not stops:
        return
    stops += yield from _survey(program, *_draw(stops, dice))
    yield [_preempted(program, *_draw(stops, dice)) for _ in range(_TRIALS_PER_SURVEY)]


def _draw(stops: Sequence[Stop], dice: random.Random) -> list[Stop]:
    drawn = dice.choices(stops, [_WEIGHTS[stop.rank] for stop in stops], k=dice.randint(1, _MAX_PREEMPTIONS))
    # A survey keeps a loop's first rounds and its last. The others are drawn here.
    drawn = [dataclasses.replace(stop, nth=dice.choice([stop.nth, dice.randint(0, stop.nth)])) for stop in drawn]
    return list({(stop.thread, stop.step, stop.site, stop.nth): stop for stop in drawn}.values())
