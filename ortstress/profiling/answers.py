"""Compares what two runs gave for one request."""

from typing import Any

import numpy as np

from ortstress.errors import CannotRun

# A device may add in another order each time, or pick other kernels for a twin. This is float16's precision.
_ROUNDING = 1e-3


class DependsOnPast(CannotRun):
    """A twin begins with no past, so it cannot stand in for such a session."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"its results depend on its past runs: {evidence}")


def are_equal(first: Any, second: Any, tolerance: float = 0) -> bool:
    """Each is what `run` returns: arrays, perhaps in lists and dictionaries. `tolerance` is a share of the largest."""
    if first is second:
        return True
    if isinstance(first, dict):
        return first.keys() == second.keys() and are_equal(list(first.values()), [second[k] for k in first], tolerance)
    if isinstance(first, list):
        return len(first) == len(second) and all(
            are_equal(*pair, tolerance) for pair in zip(first, second, strict=True)
        )
    if hasattr(first, "dense_shape"):  # a sparse tensor
        first, second = first.values(), second.values()
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    largest = float(np.abs(first[np.isfinite(first)]).max(initial=0)) if tolerance else 0
    with np.errstate(all="ignore"):
        return bool(np.allclose(first, second, rtol=0, atol=tolerance * largest, equal_nan=True))


def are_close(first: Any, second: Any) -> bool:
    return are_equal(first, second, _ROUNDING)
