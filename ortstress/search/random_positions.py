"""Random positions: stops one or both threads of a pair at any instruction that they pass.

Positions are drawn by distinct address, and by library first. So a hot loop does not drown out
the code around it, and a small custom operator is not lost beside ORT.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

from ortstress.data.trial import GUARD_MODULE, MODULE_SHIFT, Position
from ortstress.search.boundary import walk_from
from ortstress.search.pairs import RIVAL, VICTIM, Pair
from ortstress.search.rounds import Round, Steps, positions_of, surveyed_sites

# A walk single-steps, and costs several ordinary trials.
_TRIALS_PER_WALK = 6


class _Chart:
    """The places known so far in one situation's last step."""

    def __init__(self, sites: Sequence[int], dice: random.Random) -> None:
        self.by_module: dict[int, list[Position]] = defaultdict(list)
        self._addresses: set[int] = set()
        points = positions_of(sites)
        self.add(points)
        stretches = {(a.site, b.site): a for a, b in reversed(list(zip(points, points[1:], strict=False)))}
        native = [(ends, point) for ends, point in stretches.items() if 0 < ends[0] >> MODULE_SHIFT < GUARD_MODULE]
        dice.shuffle(native)
        # Last in the list, so walked first: stretches that touch a library other than ORT.
        native.sort(key=lambda stretch: any(1 < site >> MODULE_SHIFT < GUARD_MODULE for site in stretch[0]))
        self.unwalked = [point for _, point in native]

    def add(self, positions: Sequence[Position]) -> None:
        for position in positions:
            address = position.address or position.site
            if address not in self._addresses and address >> MODULE_SHIFT:
                self._addresses.add(address)
                self.by_module[address >> MODULE_SHIFT].append(position)

    def draw(self, module: int, dice: random.Random) -> Position:
        return dice.choice(self.by_module.get(module) or [Position()])


def search_random_positions(pairs: Sequence[Pair], dice: random.Random) -> Round:
    charts: dict[tuple[str, ...], _Chart] = {}

    def chart_of(pair: Pair) -> Steps[_Chart]:
        situation = pair.situation(VICTIM)
        if situation not in charts:
            survey = yield pair.trial(None, survey=True)
            charts[situation] = _Chart(surveyed_sites(survey, VICTIM, pair.last_step(VICTIM)), dice)
        return charts[situation]

    while True:
        # Pairs are sorted by promise, and the lesser of two draws leans to the front.
        pair = pairs[min(dice.randrange(len(pairs)), dice.randrange(len(pairs)))]
        charted = {VICTIM: (yield from chart_of(pair)), RIVAL: (yield from chart_of(pair.swapped()))}
        victim = charted[VICTIM]
        if victim.unwalked:
            victim.add((yield from walk_from(pair, victim.unwalked.pop())))
        for _ in range(_TRIALS_PER_WALK):
            module = dice.choice(sorted(victim.by_module) or [0])
            rival_at = charted[RIVAL].draw(module, dice) if dice.random() < 0.5 else None
            yield pair.trial(victim.draw(module, dice), rival_at)
