"""Finds where one thread's step depends on another's, so that Hypothesis can draw its preemptions there.

Stop the victim at two positions and let the rival run. If the two trials take different paths, one
thread touched something in between that the other reads. Bisect to that place, over points first
and then over instructions: a check-then-use race sits right beside it. A window whose two ends
behave alike is invisible here; random positions are for those.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from ortstress.engine.outcome import Outcome
from ortstress.model.sites import Site, is_native
from ortstress.model.trial import Position
from ortstress.scheduler.binding import api
from ortstress.search.pairs import VICTIM, Pair
from ortstress.search.rounds import (
    Round,
    Steps,
    along_walk,
    positions_of,
    surveyed_sites,
)

Behaviour = Callable[[Outcome], Hashable]
# Each one that agrees halves the chance that a reordered site passes for a steady one.
_EXTRA_SURVEYS = 3
# Pairs that take turns, so that one with many boundaries does not starve the rest.
PAIRS_AT_ONCE = 6


@dataclass
class Boundaries:
    # The positions on both sides of each resolved boundary, with their pairs.
    landmarks: list[tuple[Pair, Position]] = field(default_factory=list)


def _results(outcome: Outcome) -> Hashable:
    results = tuple((call.changed_window, call.window >= 0, call.terminated) for call in outcome.history.calls)
    return results, frozenset(symptom.key for symptom in outcome.symptoms)


def _results_and_paths(outcome: Outcome) -> Hashable:
    return _results(outcome), tuple(call.path for call in outcome.history.calls)


def search_boundaries(pair: Pair, found: Boundaries) -> Round:
    survey = yield pair.trial(None, survey=True)
    points = positions_of(surveyed_sites(survey, VICTIM, pair.last_step(VICTIM)))
    if not points:
        return
    behaviour: Behaviour = _results_and_paths
    # Threads that run free make paths differ by themselves, and then only results can be trusted.
    if survey.subject.plan.uses_pool and behaviour(survey) != behaviour((yield pair.trial(None))):
        behaviour = _results
    first = yield pair.trial(points[0])
    if behaviour(first) == behaviour(survey):
        return
    # ORT walks salted hash tables. The sites that this reorders are left out, so that the search repeats.
    unsteady: set[Site] = set()
    for _ in range(_EXTRA_SURVEYS):
        again = surveyed_sites((yield pair.trial(None, survey=True)), VICTIM, pair.last_step(VICTIM))
        if len(again) == len(points):
            unsteady.update(point.site for point, site in zip(points, again, strict=True) if point.site != site)
    steady = [point for point in points if point.site not in unsteady]
    search = _Bisection(pair, behaviour, found)
    yield from search.split([*steady, None], behaviour(first), behaviour(survey), search.refine)


class _Bisection:
    def __init__(self, pair: Pair, behaviour: Behaviour, found: Boundaries) -> None:
        self._pair = pair
        self._behaviour = behaviour
        self._found = found

    def split(
        self,
        positions: Sequence[Position | None],
        at_first: Hashable,
        at_last: Hashable,
        narrowest: Callable[[Position | None, Position | None, Hashable, Hashable], Round],
    ) -> Round:
        brackets = [(0, len(positions) - 1, at_first, at_last)]
        while brackets:
            low, high, at_low, at_high = brackets.pop()
            if high - low == 1:
                yield from narrowest(positions[low], positions[high], at_low, at_high)
                continue
            middle = (low + high) // 2
            at_middle = self._behaviour((yield self._pair.trial(positions[middle])))
            halves = [(middle, high, at_middle, at_high), (low, middle, at_low, at_middle)]
            differing = [half for half in halves if half[2] != half[3]]
            brackets += differing

    def refine(self, before: Position | None, after: Position | None, at_before: Hashable, at_after: Hashable) -> Round:
        assert before is not None
        instructions = (yield from walk_from(self._pair, before)) if is_native(before.site) else []
        yield from self.split([before, *instructions, after], at_before, at_after, self._resolve)

    def _resolve(self, before: Position | None, after: Position | None, *behaviours: Hashable) -> Round:
        self._found.landmarks += [(self._pair, position) for position in (before, after) if position]
        yield from ()


def walk_from(pair: Pair, point: Position, victim_at: Position | None = None) -> Steps[list[Position]]:
    """The victim's instructions from a point to the next. Or the rival's, while the victim is at `victim_at`."""
    walk = Position(point.site, point.nth, instructions=api.MAX_WALK)
    trial = pair.trial(victim_at, walk, survey=True) if victim_at else pair.trial(walk, survey=True)
    outcome = yield trial
    assert trial.schedule is not None
    last = len(trial.schedule.preemptions) - 1
    return along_walk(point, next((s.walk for s in outcome.history.switches if s.preemption == last), []))
