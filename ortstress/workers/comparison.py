"""When two answers count as the same."""

from collections.abc import Sequence

import numpy as np

from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import BFLOAT16, Array

# Threads may change the order of a sum, so floats get room by their precision.
_RELATIVE = {
    "bfloat16": 5e-2,
    "float16": 1e-2,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float64": 1e-9,
    "complex128": 1e-9,
}


def usual_tolerance(type_name: str) -> float | None:
    return _RELATIVE.get(type_name)


def relative_tolerance(plan: SessionPlan, type_name: str) -> float | None:
    """None if values of this type must be equal."""
    if type_name not in _RELATIVE:
        is_loosened = "int" in type_name and (plan.rtol or plan.atol)
        return (plan.rtol or 0.0) if is_loosened else None
    if plan.rtol is not None:
        return plan.rtol
    # TF32 has the mantissa of float16.
    if type_name == "float32" and plan.traits.uses_tf32 and plan.provider_options.get("use_tf32") != "0":
        return _RELATIVE["float16"]
    return _RELATIVE[type_name]


def as_numbers(array: Array, kind: int) -> Array:
    """bfloat16 travels as bits, and strings as objects."""
    if kind == BFLOAT16:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(str) if array.dtype == object else array


def difference(plan: SessionPlan, output: str, parts: Sequence[Array], wanted: Sequence[Array]) -> str:
    """How the tensors of one output differ from those of its reference. Empty if they agree."""
    if output in plan.unchecked:
        return ""
    kind, is_random = plan.output_types[output], output in plan.uncompared
    if len(parts) != len(wanted) and not is_random:
        return f"{len(parts)} elements, not {len(wanted)}"
    for part, reference in zip(parts, wanted, strict=False):
        actual, expected = as_numbers(part, kind), as_numbers(reference, kind)
        if is_random:
            found = _difference_in_form(actual, expected)
        else:
            rtol = relative_tolerance(plan, "bfloat16" if kind == BFLOAT16 else expected.dtype.name)
            found = difference_in_values(actual, expected, rtol, plan.atol)
        if found:
            return found
    return ""


def _difference_in_form(actual: Array, expected: Array) -> str:
    if actual.ndim != expected.ndim:
        return f"rank {actual.ndim}, not {expected.ndim}"
    if actual.dtype != expected.dtype and expected.dtype.kind != "U":
        return f"type {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind in "fc" and np.isfinite(expected).all() and not np.isfinite(actual).all():
        return f"{np.count_nonzero(~np.isfinite(actual))} of {actual.size} values are not finite"
    return ""


def difference_in_values(actual: Array, expected: Array, rtol: float | None, atol: float | None) -> str:
    if actual.shape != expected.shape:
        return f"shape {list(actual.shape)}, not {list(expected.shape)}"
    agrees = np.asarray(actual == expected) if rtol is None else is_close(actual, expected, rtol, atol)
    wrong = np.flatnonzero(~agrees)
    if not wrong.size:
        return ""
    got, want = actual.flat[wrong[0]], expected.flat[wrong[0]]
    return f"{wrong.size} of {expected.size} values, first at {wrong[0]}: {got}, not {want}"


def is_close(actual: Array, expected: Array, rtol: float, atol: float | None) -> Array:
    wide = np.result_type(expected.dtype, np.float64)
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        if atol is None:
            # A value near zero inherits the error of the larger terms that cancelled in it.
            sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
            # Their median. The first call of np.median imports numpy.ma, which takes as long as several trials.
            middle = [(sizes.size - 1) // 2, sizes.size // 2]
            atol = rtol * float(np.partition(sizes, middle)[middle].mean()) if sizes.size else 0.0
        return np.asarray(np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True))
