"""More inputs for an example: other values, other shapes, and sizes that the pool splits."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ortstress.scenario.corpus.example import Attempt, Feeds, Value

_GROWTH = 4
# Past these, a trial is slow and a case is large, and a kernel that splits its work has done so.
_MOST_BYTES = 4 << 20
_MOST_SECONDS = 0.02
# Only leading axes and the last are tried: those are the batch, the sequence and the row.
_AXES = (0, 1, -1)
_MOST_STRETCHES = 6


class Stretch(NamedTuple):
    """Inputs that are repeated together, along one axis."""

    names: tuple[str, ...]
    axis: int

    def applied(self, feeds: Feeds, times: int) -> Feeds:
        stretched = dict(feeds)
        for name in self.names:
            array = np.asarray(feeds[name])
            repeats = [1] * array.ndim
            repeats[self.axis] = times
            stretched[name] = np.tile(array, repeats)
        return stretched


def stretches(feeds: Feeds) -> list[Stretch]:
    """Guesses, the likeliest first: an axis grows in every input where it has the same length, or in one alone."""
    shapes = {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray) and value.size}
    found = []
    for axis in _AXES:
        lengths = {name: shape[axis] for name, shape in shapes.items() if len(shape) > abs(axis)}
        for name, length in lengths.items():
            alike = [other for other in lengths if lengths[other] == length]
            same_rank = [other for other in alike if len(shapes[other]) == len(shapes[name])]
            found += [Stretch(tuple(alike), axis), Stretch(tuple(same_rank), axis), Stretch((name,), axis)]
    return list(dict.fromkeys(found))


def other_values(feeds: Feeds, turn: int) -> Iterator[Feeds]:
    """First with every input of floats changed. Some of those are settings, so then with the first input alone."""
    for first in list(feeds)[:1]:
        moved = {first: _scaled(_rotated(feeds[first], turn), turn)}
        yield {name: _scaled(value, turn) for name, value in feeds.items()} | moved
        yield {**feeds, **moved}


def size_that_splits(feeds: Feeds, attempt: Callable[[Feeds], Attempt]) -> tuple[Stretch, int] | None:
    """How to repeat the inputs, and how often, for the kernel to share its work out."""
    accepted = (each for each in stretches(feeds) if not attempt(each.applied(feeds, 2)).refusal)
    for _, stretch in zip(range(_MOST_STRETCHES), accepted, strict=False):
        size = sum(np.asarray(feeds[name]).nbytes for name in stretch.names)
        times = _GROWTH
        splitting: list[int] = []
        # One step past the first size that splits, so that the threads have time to meet.
        while len(splitting) < 2 and size * times <= _MOST_BYTES:
            result = attempt(stretch.applied(feeds, times))
            if result.is_split:
                splitting.append(times)
            if result.refusal or result.seconds > _MOST_SECONDS or result.output_bytes > _MOST_BYTES:
                break
            times *= _GROWTH
        if splitting:
            return stretch, splitting[-1]
    return None


def _rotated(value: Value, turn: int) -> Value:
    if isinstance(value, np.ndarray):
        return np.roll(value, turn)
    if isinstance(value, list):
        return [np.roll(item, turn) for item in value]
    items = list(value.values())
    return dict(zip(value, items[turn:] + items[:turn], strict=True))


def _scaled(value: Value, turn: int) -> Value:
    """Towards zero, which keeps a value inside any range that an operator asks for."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.asarray(value * (1 - turn / 8), value.dtype)
    return value
