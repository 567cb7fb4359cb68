"""Latency percentiles, in constant memory."""

from typing import Any

import numpy as np
from hdrh.histogram import HdrHistogram

_PERCENTS = {"p50": 50, "p95": 95, "p99": 99, "p99.9": 99.9}
_LONGEST_NS = 3600 * 10**9


class Latencies:
    def __init__(self) -> None:
        self._histogram = HdrHistogram(1, _LONGEST_NS, 3)
        self._longest = 0

    @property
    def count(self) -> int:
        return int(self._histogram.get_total_count())

    def add(self, nanoseconds: "np.ndarray[Any, Any]") -> None:
        """Rounds to 0.4% first, so that a batch costs a few hundred calls however long it is."""
        if not nanoseconds.size:
            return
        clipped = np.clip(nanoseconds, 1, _LONGEST_NS)
        self._longest = max(self._longest, int(clipped.max()))
        shift = np.maximum(np.frexp(clipped)[1] - 8, 0).astype(np.int64)
        rounded = (clipped >> shift << shift) + (1 << shift >> 1)
        for value, count in zip(*np.unique(rounded, return_counts=True), strict=True):
            self._histogram.record_value(int(value), int(count))

    def milliseconds(self) -> dict[str, float]:
        found = self._histogram.get_percentile_to_value_dict(list(_PERCENTS.values()))
        values = {name: min(found.get(percent, 0), self._longest) for name, percent in _PERCENTS.items()}
        return {name: value / 1e6 for name, value in (values | {"max": self._longest}).items()}
