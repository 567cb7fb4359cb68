"""How many calls were really in flight together. Without any, a quiet trial shows nothing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ortstress.model.history import TEARDOWN, History


def count_overlapping(intervals: Iterable[tuple[int, int]]) -> int:
    """The intervals that share time with another."""
    count, cluster, reach = 0, 0, 0
    for begin, end in sorted(intervals):
        if begin < reach:
            count += 2 if cluster == 1 else 1
            cluster += 1
        else:
            cluster = 1
        reach = max(reach, end)
    return count


def count_many_overlapping(intervals: "np.ndarray[Any, Any]") -> int:
    """The same count for a load. numpy is slower for a trial's few calls, and far faster for thousands."""
    begins, ends = intervals[np.lexsort(intervals.T[::-1])].T
    joins = begins[1:] < np.maximum.accumulate(ends)[:-1]
    return int(np.count_nonzero(np.append(joins, False) | np.append(False, joins)))


def overlapping_calls(history: History) -> int:
    return count_overlapping(
        (call.launched or call.begin, call.end)
        for call in history.calls
        if not call.traits.is_idle and call.thread != TEARDOWN
    )
