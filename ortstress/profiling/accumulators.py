"""Summaries of a stream of numbers, in constant memory and mergeable."""

import math
import random
from dataclasses import dataclass, field


@dataclass
class Moments:
    """Welford's running mean and variance, merged by the pairwise formula of Chan, Golub and LeVeque."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        before = value - self.mean
        self.mean += before / self.count
        self.squares += before * (value - self.mean)

    def merge(self, other: "Moments") -> None:
        total = self.count + other.count
        if total:
            gap = other.mean - self.mean
            self.squares += other.squares + gap * gap * self.count * other.count / total
            self.mean += gap * other.count / total
            self.count = total

    @property
    def variance(self) -> float:
        """The sample variance."""
        return self.squares / (self.count - 1) if self.count > 1 else 0.0


@dataclass
class Reservoir:
    """A uniform sample of everything seen."""

    size: int
    seen: int = 0
    values: list[float] = field(default_factory=list)

    def add(self, value: float, rng: random.Random) -> None:
        self.seen += 1
        if len(self.values) < self.size:
            self.values.append(value)
        elif (slot := int(rng.random() * self.seen)) < self.size:
            self.values[slot] = value

    def merge(self, other: "Reservoir", rng: random.Random) -> None:
        """Each side gives as many values as a draw from both whole streams would have taken from it."""
        mine, theirs, from_mine = self.seen, other.seen, 0
        size = min(self.size, mine + theirs)
        for drawn in range(size):
            from_mine += rng.randrange(mine + theirs - drawn) < mine - from_mine
        self.values = rng.sample(self.values, from_mine) + rng.sample(other.values, size - from_mine)
        self.seen += theirs

    def percentiles(self, *percents: float) -> list[float]:
        """Interpolated linearly, as numpy does by default."""
        ordered = sorted(self.values) or [0.0]
        ranks = [(len(ordered) - 1) * percent / 100 for percent in percents]
        return [
            ordered[math.floor(rank)] + (ordered[math.ceil(rank)] - ordered[math.floor(rank)]) * (rank % 1)
            for rank in ranks
        ]
