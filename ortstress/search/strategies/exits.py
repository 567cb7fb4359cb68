"""Ends the process while each other kind of step stands at a few places along its way.

A trial that exits costs a new worker, so few run, and the other strategies would spend most on other things.
"""

from ortstress.engine.subject import Subject
from ortstress.search.pairs import RIVAL, VICTIM, Pair, pairs_of
from ortstress.search.rounds import Assignment, Round, interleave, positions_of, surveyed_sites

# Of the way through the step. What goes wrong at an exit does so over most of a call.
_FRACTIONS = (0.5, 0.75, 0.25, 0.9, 0.1)
_PAIRS_AT_ONCE = 4


def has_exit(subject: Subject) -> bool:
    return any(step.action.exits for thread in subject.threads for step in thread.steps)


def search_exits(given: Assignment) -> Round:
    pairs = [pair for pair in pairs_of(given.subject.program()) if _ends_in_exit(pair)]
    yield from interleave(map(_exit_during_victim, pairs), _PAIRS_AT_ONCE)


def _ends_in_exit(pair: Pair) -> bool:
    exits = [step for step in pair.program.steps if step.action.exits]
    return len(exits) == 1 and pair.program.threads[RIVAL].steps[-1].action.exits


def _exit_during_victim(pair: Pair) -> Round:
    survey = yield pair.trial(None, survey=True)
    points = positions_of(surveyed_sites(survey, VICTIM, pair.last_step(VICTIM)))
    if points:
        for fraction in _FRACTIONS:
            yield pair.trial(points[int(fraction * len(points))])
