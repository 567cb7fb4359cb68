"""Stops a run just after it has looked at the profiler, and lets a rival start or end profiling.

Runs before and after the rival's step take different paths, and where they first part, the run has looked. That takes
three ordinary trials and no audit, which finds the later looks.
"""

import dataclasses
from collections.abc import Sequence

from ortstress.engine.subject import Subject
from ortstress.model.sites import Site, is_native
from ortstress.model.trial import Position, Preemption, Schedule, Thread, Trial
from ortstress.scheduler.binding import api
from ortstress.search.pairs import RIVAL, VICTIM, Pair, pairs_of
from ortstress.search.rounds import Assignment, Round, along_walk, positions_of, surveyed_sites

# The victim's runs on each side of the rival's step. One comes earlier, since a first run has a path of its own.
_BEFORE, _AFTER = 1, 2


def has_profiling_rival(subject: Subject) -> bool:
    return subject.build.control == "instructions" and _pair_of(subject) is not None


def search_first_look(given: Assignment) -> Round:
    pair = _pair_of(given.subject)
    assert pair is not None
    survey = yield _trial(pair, {_AFTER: Position()})
    before, after = (list(filter(is_native, surveyed_sites(survey, VICTIM, step))) for step in (_BEFORE, _AFTER))
    if not (parting := _parting(before, after)):
        return
    last_common = positions_of(before)[parting - 1]
    walk = dataclasses.replace(last_common, instructions=api.MAX_WALK)
    walks = [
        switch.walk for switch in (yield _trial(pair, {_BEFORE: walk, _AFTER: walk})).history.switches if switch.walk
    ]
    if len(walks) == 2 and (parting := _parting(*walks)) is not None:
        yield _trial(pair, {_BEFORE: along_walk(last_common, walks[0])[parting]}).without_survey()


def _pair_of(subject: Subject) -> Pair | None:
    for pair in pairs_of(subject.program()):
        (first, *others), rival = pair.program.threads[VICTIM].steps, pair.program.threads[RIVAL].steps[-1]
        if first.action.runs and not others and rival.action.profiles and rival.session == first.session:
            return pair
    return None


def _trial(pair: Pair, stops: dict[int, Position]) -> Trial:
    """`stops` are by the victim's step. The rival takes its last step at the first of them."""
    trial = pair.trial(None, survey=True)
    assert trial.schedule is not None
    victim, rival = trial.threads
    preemptions = (*trial.schedule.preemptions, *(Preemption(VICTIM, step, at) for step, at in stops.items()))
    threads = Thread(victim.name, victim.steps * (max(stops) + 1)), rival
    return dataclasses.replace(trial, threads=threads, schedule=Schedule(trial.schedule.order, preemptions))


def _parting(one: Sequence[Site], other: Sequence[Site]) -> int | None:
    return next((place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
