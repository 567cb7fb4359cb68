"""Latency percentiles to 0.4%, in constant memory.

The buckets are logarithmic, as in HdrHistogram. Its Python package records one value at a time,
which took a tenth of a core from a fast load.
"""

from typing import Any

import numpy as np

_PER_MILLE = {"p50": 500, "p95": 950, "p99": 990, "p99.9": 999}
_LONGEST_NS = 3600 * 10**9
# A bucket's index is the number of low bits dropped from a value, then the bits that are kept.
_KEPT_BITS = 8


class Latencies:
    def __init__(self) -> None:
        self._counts = np.zeros(_LONGEST_NS.bit_length() << _KEPT_BITS, np.int64)
        self._longest = 0

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    def add(self, nanoseconds: "np.ndarray[Any, Any]") -> None:
        clipped = np.clip(nanoseconds, 1, _LONGEST_NS).astype(np.int64)
        self._longest = max(self._longest, int(clipped.max(initial=0)))
        dropped = np.maximum(np.frexp(clipped)[1] - _KEPT_BITS, 0)
        self._counts += np.bincount((dropped << _KEPT_BITS) + (clipped >> dropped), minlength=len(self._counts))

    def milliseconds(self) -> dict[str, float]:
        reached, values = np.cumsum(self._counts), {}
        for name, per_mille in _PER_MILLE.items():
            bucket = int(np.searchsorted(reached, reached[-1] * per_mille / 1000))
            dropped, kept = divmod(bucket, 1 << _KEPT_BITS)
            middle = (kept << dropped) + (1 << dropped >> 1)
            values[name] = min(middle, self._longest)
        return {name: value / 1e6 for name, value in (values | {"max": self._longest}).items()}
