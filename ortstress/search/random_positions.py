"""Random positions: stops one or both threads of a pair at any instruction that they pass.

The library is drawn first, so that a small custom operator is not lost beside ORT. Its instructions
are found by walking, and drawn by address. In ORT, where a walk varies with hash salts, a position
is a point and a random number of instructions.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

from ortstress.model.sites import ORT_MODULE, Site, is_in_other_library, is_native, module_of
from ortstress.model.trial import Position, Trial
from ortstress.search.boundary import walk_from
from ortstress.search.pairs import RIVAL, VICTIM, Pair, pairs_of
from ortstress.search.rounds import Assignment, Search, Steps, surveyed_sites, unordered_positions

# Beyond this a walk has nearly always reached the next point.
_MOST_INSTRUCTIONS = 500
# A walk single-steps, and costs several ordinary trials.
_TRIALS_PER_WALK = 3
# About as many small trials as a worker runs before it must report.
_BATCH = 24


class _Chart:
    """The places known so far in one situation's last step."""

    def __init__(self, sites: Sequence[Site], has_libraries: bool, rng: random.Random) -> None:
        points = unordered_positions(sites)
        self.by_module: dict[int, list[Position]] = defaultdict(list)
        for point in filter(lambda point: module_of(point.site), points):
            self.by_module[module_of(point.site)].append(point)
        self._addresses: set[Site] = set()
        self.unwalked = [point for point in points if has_libraries and is_native(point.site)]
        rng.shuffle(self.unwalked)
        # Last in the list, so walked first: a library's own points, then each site's first visit.
        self.unwalked.sort(key=lambda point: (module_of(point.site), -point.nth))

    def add(self, walk: Sequence[Position]) -> list[Position]:
        """Returns the positions that are new."""
        new = []
        for position in walk:
            if is_in_other_library(position.address) and position.address not in self._addresses:
                self._addresses.add(position.address)
                self.by_module[module_of(position.address)].append(position)
                new.append(position)
        return new

    def draw(self, module: int, rng: random.Random) -> Position:
        position = rng.choice(self.by_module.get(module) or [Position()])
        if module != ORT_MODULE:
            return position
        # Even on a logarithmic scale: most stretches between two points are short.
        return Position(position.site, position.nth, instructions=int(_MOST_INSTRUCTIONS ** rng.random()) - 1)


def search_random_positions(given: Assignment) -> Search:
    pairs, rng = pairs_of(given.subject.program()), given.rng
    charts: dict[tuple[str, ...], _Chart] = {}

    def chart_of(pair: Pair) -> Steps[_Chart]:
        situation = pair.situation(VICTIM)
        if situation not in charts:
            survey = yield pair.trial(None, survey=True)
            charts[situation] = _Chart(
                surveyed_sites(survey, VICTIM, pair.last_step(VICTIM)), len(survey.subject.build.modules) > 1, rng
            )
        return charts[situation]

    batch: list[Trial] = []
    while pairs:
        if len(batch) >= _BATCH:
            yield batch
            batch = []
        # Pairs are sorted by promise, and the lesser of two draws leans to the front.
        pair = pairs[min(rng.randrange(len(pairs)), rng.randrange(len(pairs)))]
        charted = {VICTIM: (yield from chart_of(pair)), RIVAL: (yield from chart_of(pair.swapped()))}
        victim = charted[VICTIM]
        if victim.unwalked:
            victim.add((yield from walk_from(pair, victim.unwalked.pop())))
        for _ in range(_TRIALS_PER_WALK):
            module = rng.choice(sorted(victim.by_module) or [0])
            victim_at, rival_at = victim.draw(module, rng), charted[RIVAL].draw(module, rng)
            if rival_at.address and rng.random() < 0.5:
                # Code that the rival reaches only now is where a second preemption is most likely to matter.
                walk = yield from walk_from(pair, rival_at, victim_at)
                batch += [pair.trial(victim_at, position) for position in charted[RIVAL].add(walk)]
            else:
                batch.append(pair.trial(victim_at, rival_at if rng.random() < 0.5 else None))
