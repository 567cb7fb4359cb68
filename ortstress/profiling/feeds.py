"""Copies a live request, in whichever form it was given to ORT."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ortstress.profiling.windows import Session

Feed = dict[str, "np.ndarray[Any, Any]"]
# Where numpy's name for a type is not ONNX's.
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def copy_feed(session: Session, feed: Mapping[str, Any], max_bytes: int) -> Feed | None:
    """None for a request that is too large, or holds anything but tensors that numpy can read."""
    types = {each.name: each.type for each in (*session.get_inputs(), *session.get_overridable_initializers())}
    if any(each.name not in feed and not each.type.startswith("optional") for each in session.get_inputs()):
        return None
    arrays = {}
    for name, value in feed.items():
        if value is None:
            continue
        array = _as_array(value, types.get(name, ""))
        if array is None:
            return None
        arrays[name] = array
    if sum(array.nbytes for array in arrays.values()) > max_bytes:
        return None
    return {name: array.copy() for name, array in arrays.items()}


def _as_array(value: Any, onnx_type: str) -> "np.ndarray[Any, Any] | None":
    kind, _, element = onnx_type.removeprefix("optional(").rstrip(")").partition("(")
    if kind != "tensor":
        return None
    try:
        if isinstance(value, list):
            return np.array(value, _NUMPY_NAMES.get(element, element))
        return np.asarray(value.numpy() if hasattr(value, "device_name") else value)
    except Exception:  # ORT has an exception class for each status, with no base of their own
        return None


def bound_feed(binding: Any) -> dict[str, Any]:
    """The inputs that an IOBinding keeps on the Python side. Those bound by address are not among them."""
    values = {name: value for name, value in getattr(binding, "_bound_inputs", {}).items() if value is not None}
    return {**getattr(binding, "_numpy_obj_references", {}), **values}
