"""Trials for the races that one stop and one rival cannot show, at the writes of a library other than ORT.

ORT's own writes are too many for these, and nearly all of them are bookkeeping under a lock.
"""

import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.model.sites import STEP_ENTRY, is_in_other_library
from ortstress.model.trial import Position, Preemption, Schedule, Step, Thread, Trial
from ortstress.search.rounds import Round, positions_of
from ortstress.search.writes.leads import Lead
from ortstress.search.writes.scripts import Script, inputs_by_shape

_MOST_WRITES = 8
_MOST_INSIDE = 4
_MOST_MIXED_CROWDS = 40
# Of the schedules that are drawn among a kernel's own threads.
_MOST_DRAWN_PREEMPTIONS = 3
_DRAWS_PER_PLACE = 6
_MOST_DRAWS = 400


def deeper_races(script: Script, leads: Sequence[Lead], rng: random.Random) -> list[Trial]:
    """For each kind of step, the likeliest of each kind of trial first."""
    groups = []
    writes = [lead for lead in leads if _is_librarys(lead) and not lead.access.is_read and lead.started is None]
    for signature in dict.fromkeys(script.steps[lead.step].signature for lead in writes):
        own = [lead for lead in writes if script.steps[lead.step].signature == signature]
        step, stops = script.steps[own[0].step], _stops_at(own)
        names = [each.name for each in script.subject.threads if signature in (s.signature for s in each.steps)]
        if len(names) > 1:
            groups += [_crowds(script, step, names[:_MOST_INSIDE], stops, rng), _rounds(script, step, names, stops)]
    return [trial for trials in itertools.zip_longest(*groups) for trial in trials if trial is not None]


def _is_librarys(lead: Lead) -> bool:
    return is_in_other_library(lead.site)


def _stops_at(leads: Sequence[Lead]) -> list[Position]:
    """Each is sought from the step's entry, since the points before it may differ once the state has."""
    distinct = list({lead.site: lead for lead in leads}.values())[:_MOST_WRITES]
    around = [*(lead.after() for lead in distinct), *(lead.before() for lead in distinct)]
    return [dataclasses.replace(at, site=STEP_ENTRY, nth=0) for at in around if at is not None]


def _with_inputs(script: Script, step: Step, first: int, count: int = 1) -> tuple[Step, ...]:
    """Neighbours get different ones, so that a wrong answer shows."""
    inputs = list(itertools.chain(*inputs_by_shape(script.subject, step)))
    return tuple(dataclasses.replace(step, input=inputs[(first + number) % len(inputs)]) for number in range(count))


def _trial(script: Script, threads: Sequence[Thread], preemptions: Sequence[Preemption]) -> Trial:
    schedule = Schedule(tuple(range(len(threads))), tuple(preemptions))
    return dataclasses.replace(script.program, threads=tuple(threads), schedule=schedule)


def _crowds(
    script: Script, step: Step, names: Sequence[str], stops: Sequence[Position], rng: random.Random
) -> Iterator[Trial]:
    """All threads but the last stand inside the window while the last goes through it. Then each runs once more."""
    if len(names) < 3:
        return
    threads = [Thread(name, _with_inputs(script, step, index, 2)) for index, name in enumerate(names)]
    waits = [Preemption(index, 1) for index in range(len(names))]
    mixed = list(itertools.permutations(stops, 2))
    for first, later in [*zip(stops, stops, strict=True), *rng.sample(mixed, min(len(mixed), _MOST_MIXED_CROWDS))]:
        inside = [Preemption(index, 0, later if index else first) for index in range(len(names) - 1)]
        yield _trial(script, threads, [*inside, *waits])


def _rounds(script: Script, step: Step, names: Sequence[str], stops: Sequence[Position]) -> Iterator[Trial]:
    """A race at one stop may only damage the state. So races at every stop follow it, and then runs alone."""
    for is_repeated, damage in itertools.product((False, True), reversed(stops)):
        places = [at for other in stops for at in (damage, other)] if is_repeated else [damage, *stops]
        victim = Thread(names[0], _with_inputs(script, step, 0, len(places) + 2))
        rival = Thread(names[1], _with_inputs(script, step, 1, len(places)))
        held = [Preemption(0, number, at) for number, at in enumerate(places)]
        yield _trial(script, [victim, rival], [*held, *(Preemption(1, number) for number in range(1, len(places)))])


def search_started_threads(script: Script, leads: Sequence[Lead], rng: random.Random) -> Round:
    """Where a library starts threads of its own, any of them may be stopped: at its locks, waits and shared writes."""
    step = script.steps[-1]
    names = [each.name for each in script.subject.threads if step.signature in (s.signature for s in each.steps)]
    writes = _stops_at([lead for lead in leads if _is_librarys(lead)])
    for count in range(min(len(names), 2), 0, -1):
        threads = [Thread(name, _with_inputs(script, step, index)) for index, name in enumerate(names[:count])]
        survey: Outcome = yield dataclasses.replace(_trial(script, threads, ()), survey=True)
        passed = {
            each.thread: each.sites for each in survey.history.started if any(map(is_in_other_library, each.sites))
        }
        if not passed:
            return
        passed |= {call.thread: call.sites for call in survey.history.calls if call.thread >= 0}
        places = {thread: [*_places_among(positions_of(sites)), *writes] for thread, sites in passed.items()}
        for number in range(min(_MOST_DRAWS // 2, _DRAWS_PER_PLACE * sum(map(len, places.values())))):
            victims = rng.choices(sorted(places), k=1 + number % _MOST_DRAWN_PREEMPTIONS)
            yield _trial(script, threads, [Preemption(thread, 0, rng.choice(places[thread])) for thread in victims])


def _places_among(points: Sequence[Position]) -> list[Position]:
    return [Position(), *(at for at in points if is_in_other_library(at.site))]
