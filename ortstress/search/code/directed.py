"""Preempts the user's code beside the attributes, items and globals that its threads share.

A survey ranks every place that a thread passes. First the threads go in lockstep. Then each place is tried alone,
and those beside shared state with a second preemption in another thread. After that, schedules are drawn at random.
"""

import dataclasses
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.code import CONFLICT, PRIVATE, Inventory, Stop
from ortstress.model.sites import STEP_ENTRY, TAKING_GIL
from ortstress.model.steps import Idle
from ortstress.model.trial import Preemption, Schedule, Trial
from ortstress.search.code.interruptions import interrupted
from ortstress.search.code.programs import duels_after_a_deadline, in_order, lone_requests, programs_of
from ortstress.search.rounds import Round, Search, Steps, in_turns, interleave, shortened

# Programs that take turns, so that one with many places does not starve the rest.
_PROGRAMS_AT_ONCE = 8
# Two preemptions: the first at one of so many places, and the second at one of so many in each other thread.
_FIRST_PLACES = 24
_SECOND_PLACES = 12
_ABANDONED_PLACES = 4
_TRIALS_BEFORE_SHUTDOWNS = 50
# For each thread. Shrinking must get rid of them again.
_LOCKSTEP_PLACES = 16
_TRIALS_PER_SURVEY = 20
_MAX_PREEMPTIONS = 4
# The earliest timer alone, and then enough of them for a few retries or polls.
_TIMEOUTS_IN_A_HOLD = (1, 8)
# By rank: how much likelier a place is to be drawn.
_WEIGHTS = (12.0, 4.0, 1.0)


def search_directed(subject: Subject) -> Round:
    timed_out = [
        _letting_time_pass(_with_late_arrival(duel), [0], _TIMEOUTS_IN_A_HOLD[-1])
        for duel in duels_after_a_deadline(subject)
    ]
    programs = interleave(map(_search_program, programs_of(subject)), _PROGRAMS_AT_ONCE)
    races = in_turns(programs, in_turns(*map(_search_abandoned_jobs, timed_out)))
    shutdowns = interleave(map(_search_shutdown, lone_requests(subject)), 1)
    yield from interleave([races, shutdowns], 2, head_start=_TRIALS_BEFORE_SHUTDOWNS)


def search_lockstep(subject: Subject) -> Round:
    program = in_order(shortened(subject.program()), range(len(subject.threads)))
    if in_step := _lockstep(program, _stops_in((yield from _look(program, lines_only=True)))):
        yield _preempted(program, *in_step)


def _preempted(program: Trial, *stops: Stop) -> Trial:
    assert program.schedule is not None
    added = [Preemption(stop.thread, stop.step, stop.position) for stop in stops]
    preemptions = tuple(dict.fromkeys([*program.schedule.preemptions, *added]))
    return dataclasses.replace(program, schedule=dataclasses.replace(program.schedule, preemptions=preemptions))


def _try(trial: Trial) -> Round:
    """If a timer was pending while a thread stood still, the schedule is tried again with time passing there."""
    outcome: Outcome = yield trial
    waiting = _could_wait(outcome)
    for timeouts in _TIMEOUTS_IN_A_HOLD if waiting else ():
        if not _could_wait((yield _letting_time_pass(trial, waiting, timeouts))):
            return


def _could_wait(outcome: Outcome) -> list[int]:
    """Not the pauses between two rounds of calls: time passes there only at `idle`, for which the judge allows."""
    trial = outcome.trial
    assert trial.schedule is not None
    pauses = {
        number
        for number, each in enumerate(trial.schedule.preemptions)
        if each.at.site == STEP_ENTRY and each.step and not trial.actions(Idle)
    }
    return [each.preemption for each in outcome.history.switches if each.could_wait and each.preemption not in pauses]


def _letting_time_pass(trial: Trial, preemptions: Collection[int], timeouts: int) -> Trial:
    assert trial.schedule is not None
    changed = [
        dataclasses.replace(each, timeouts=timeouts) if number in preemptions else each
        for number, each in enumerate(trial.schedule.preemptions)
    ]
    return dataclasses.replace(trial, schedule=dataclasses.replace(trial.schedule, preemptions=tuple(changed)))


def _look(program: Trial, *stops: Stop, lines_only: bool = False) -> Steps[Outcome]:
    outcome: Outcome = yield dataclasses.replace(
        _preempted(program, *stops), survey=not lines_only, lines_only=lines_only
    )
    return outcome


def _stops_in(outcome: Outcome) -> list[Stop]:
    """Each thread's in the order in which it first passed them."""
    passed = [*(outcome.history.code.stops if outcome.history.code else ()), *_stops_without_gil(outcome)]
    return [stop for stop in passed if stop.step >= _first_racing_step(outcome.trial, stop.thread)]


def _stops_without_gil(outcome: Outcome) -> Iterator[Stop]:
    """A library that has let go of the GIL may hold something that it does not expect another thread to ask for."""
    passed = [(call.thread, call.step, call.sites) for call in outcome.history.calls]
    for thread, step, sites in [*passed, *((each.thread, 0, each.sites) for each in outcome.history.started)]:
        count = sites.count(TAKING_GIL)
        for nth in sorted({0, 1, count - 1} & {*range(count)}):
            yield Stop(thread, step, TAKING_GIL, nth, CONFLICT)


def _survey(program: Trial, *stops: Stop) -> Steps[list[Stop]]:
    return _stops_in((yield from _look(program, *stops)))


def _first_racing_step(program: Trial, thread: int) -> int:
    """What comes before a jump of time, or before the thread waits for the others, is raced in other programs."""
    steps = program.threads[thread].steps if thread < len(program.threads) else ()
    firsts = [number + 1 for number, step in enumerate(steps[:-1]) if isinstance(step.action, Idle)]
    preemptions = program.schedule.preemptions if program.schedule else ()
    return max(
        [0, *firsts, *(each.step for each in preemptions if (each.thread, each.at.site) == (thread, STEP_ENTRY))]
    )


def _ranked(stops: Iterable[Stop]) -> list[Stop]:
    return sorted(stops, key=lambda stop: stop.rank)


def _shared(stops: Sequence[Stop]) -> list[Stop]:
    return [stop for stop in stops if stop.rank < PRIVATE]


def _search_program(program: Trial) -> Round:
    assert program.schedule is not None
    victim = program.schedule.order[0]
    skim = yield from _look(program, lines_only=True)
    lines = _stops_in(skim)
    cancelled = list(interrupted(program, skim.history.code.awaits if skim.history.code else ()))
    if in_step := _lockstep(program, lines):
        yield from _try(_preempted(program, *in_step))
    for trial in cancelled:  # noqa: UP028 - a list takes no outcomes
        yield trial
    if not lines:
        return
    stops = yield from _survey(program)
    started = _of_started_threads(program, stops)
    own = [*(stop for stop in stops if stop.thread == victim), *started]
    rounds = [_search_once(program, own), _search_twice(program, _shared(own))]
    # In the survey, the call after a jump of time may have cancelled its timer.
    if _shared(started) or program.actions(Idle):
        rounds.append(_search_late_arrival(program))
    if cancelled:
        rounds = [
            in_turns(*(_search_abandoned_jobs(_with_late_arrival(each)) for each in cancelled)),
            in_turns(*rounds),
        ]
    yield from in_turns(*rounds)


def _lockstep(program: Trial, stops: Sequence[Stop]) -> list[Stop]:
    """The threads take turns at each shared line, so all of them check before any of them acts."""
    by_thread: dict[int, list[Stop]] = defaultdict(list)
    for stop in _shared(stops):
        # In the survey, a later thread may have skipped what an earlier one had done, such as a lazy load.
        for thread in _threads_like(program, stop.thread):
            by_thread[thread].append(dataclasses.replace(stop, thread=thread))
    distinct = [{(stop.step, stop.position): stop for stop in own}.values() for own in by_thread.values()]
    return [stop for own in distinct for stop in _spread(list(own), _LOCKSTEP_PLACES)]


def _threads_like(program: Trial, thread: int) -> list[int]:
    """With itself."""
    kinds = [[step.signature for step in each.steps] for each in program.threads]
    return [index for index, kind in enumerate(kinds) if kind == kinds[thread]] if thread < len(kinds) else [thread]


def _with_late_arrival(program: Trial) -> Trial:
    assert program.schedule is not None
    last = program.schedule.order[-1]
    return _preempted(program, Stop(last, _first_racing_step(program, last), STEP_ENTRY, 0, PRIVATE))


def _search_abandoned_jobs(late: Trial) -> Round:
    """A job outlives a call that gives up. It stands still while the next call arrives, and races that one's job."""
    jobs = [
        stop for stop in _of_started_threads(late, (yield from _survey(late))) if stop.ahead and not stop.is_on_loop
    ]
    for first in _writes_first(jobs)[:_ABANDONED_PLACES]:
        rivals = [stop for stop in (yield from _survey(late, first)) if stop.thread != first.thread]
        for second in [stop for stop in rivals if stop.conflicts_with(first)][:_SECOND_PLACES]:
            yield _preempted(late, first, second)


def _search_shutdown(program: Trial) -> Round:
    """A server that can wait no longer cancels a request and shuts the app down, while its job stands still."""
    record = (yield from _look(program, lines_only=True)).history.code
    for cancelled in interrupted(program, record.awaits if record else ()):
        assert cancelled.schedule is not None
        if cancelled.schedule.interruptions[0].disconnects:
            continue
        early = dataclasses.replace(cancelled, schedule=dataclasses.replace(cancelled.schedule, shuts_down_early=True))
        passed = _of_started_threads(program, _stops_in((yield from _look(cancelled, lines_only=True))))
        jobs = [stop for stop in passed if not stop.is_on_loop]
        for stop in jobs[:: max(1, len(jobs) // _ABANDONED_PLACES)]:
            yield _preempted(early, stop)


def _writes_first(stops: Iterable[Stop]) -> list[Stop]:
    return sorted(stops, key=lambda stop: not any(stop.ahead.values()))


def _search_late_arrival(program: Trial) -> Round:
    """A started thread runs only once all callers wait. So the last is held back, and arrives while it is at work."""
    late = _with_late_arrival(program)
    stops = _of_started_threads(program, _shared((yield from _survey(late))))
    yield from in_turns(_search_once(late, _spread(stops, _FIRST_PLACES)), _search_twice(late, stops))


def _of_started_threads(program: Trial, stops: Sequence[Stop]) -> list[Stop]:
    return [stop for stop in stops if stop.thread >= len(program.threads)]


def _search_once(program: Trial, stops: Sequence[Stop]) -> Round:
    for stop in _ranked(stops):
        yield from _try(_preempted(program, stop))


def _search_twice(program: Trial, stops: Sequence[Stop]) -> Round:
    """The rivals may take a path that they take only while the victim stands there, so they are surveyed again."""
    # Writes go first, and of those the last: a thread that is nearly done undoes what a rival has just relied on.
    accesses = _writes_first(stop for stop in reversed(stops) if stop.ahead)
    firsts = accesses[:_FIRST_PLACES]
    firsts += [stop for stop in _spread(stops, _FIRST_PLACES) if stop not in firsts]
    postponed = []
    for first in firsts:
        rivals = [stop for stop in _shared((yield from _survey(program, first))) if stop.thread != first.thread]
        # Both stand before an access to the same state.
        conflicts = _spread([stop for stop in rivals if stop.conflicts_with(first)], _SECOND_PLACES)
        for second in conflicts:
            yield from _try(_preempted(program, first, second))
        for thread in sorted({stop.thread for stop in rivals}):
            seconds = _spread([stop for stop in rivals if stop.thread == thread], _SECOND_PLACES)
            postponed += [(first, second) for second in seconds if second not in conflicts]
    for first, second in postponed:
        yield from _try(_preempted(program, first, second))


def _spread(stops: Sequence[Stop], most: int) -> Sequence[Stop]:
    """Evenly over the places of the best rank, if those alone are too many."""
    ranked = _ranked(stops)
    best = [stop for stop in ranked if stop.rank == ranked[0].rank]
    if len(best) <= most:
        return ranked[:most]
    return [best[number * len(best) // most] for number in range(most)]


def search_at_random(subject: Subject, rng: random.Random) -> Search:
    program, inventory = shortened(subject.program(rng)), subject.inventory or Inventory()
    count = len(program.threads)
    order = tuple(rng.sample(range(count), count))
    program = dataclasses.replace(
        program, schedule=Schedule(order, seed=rng.getrandbits(16) if inventory.draws_random else 0)
    )
    stops = yield from _survey(program)
    if not stops:
        return
    stops += yield from _survey(program, *_draw(stops, rng))
    trials = [_preempted(program, *_draw(stops, rng)) for _ in range(_TRIALS_PER_SURVEY)]
    if inventory.waited_seconds or inventory.pending_timeouts:
        held = range(_MAX_PREEMPTIONS)
        trials = [_letting_time_pass(each, rng.sample(held, 2), rng.randint(0, 3)) for each in trials]
    yield trials


def _draw(stops: Sequence[Stop], rng: random.Random) -> list[Stop]:
    drawn = rng.choices(stops, [_WEIGHTS[stop.rank] for stop in stops], k=rng.randint(1, _MAX_PREEMPTIONS))
    # A survey keeps a loop's first rounds and its last. The others are drawn here.
    return [dataclasses.replace(stop, nth=rng.choice([stop.nth, rng.randint(0, stop.nth)])) for stop in drawn]
