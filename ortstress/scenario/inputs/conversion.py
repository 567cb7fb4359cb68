"""Converts given values to an input's type. What counts is that each value survives, not how it was stored."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ortstress.model.tensors import RAW_BITS, STRING, Array
from ortstress.scenario.inputs.footprint import check_texts
from ortstress.scenario.inputs.unfit import Unfit

# The types that numpy lacks and that hold whole numbers.
_NARROW_INTEGERS = (21, 22, 25, 26)


def dtype_of(kind: int) -> np.dtype[Any]:
    return np.dtype(str if kind == STRING else helper.tensor_dtype_to_np_dtype(kind))


def type_name(kind: int) -> str:
    return "string" if kind == STRING else dtype_of(kind).name


def is_whole(kind: int) -> bool:
    return kind in _NARROW_INTEGERS or dtype_of(kind).kind in "iub"


def convert(array: Array, kind: int) -> Array:
    target = dtype_of(kind)
    is_text = array.dtype.kind in "OSU"
    if not array.size:
        return np.empty(array.shape, target)
    if is_text != (kind == STRING):
        raise Unfit(f"holds {'text' if is_text else array.dtype}; save it as {type_name(kind)}.")
    if is_text:
        return _as_text(array)
    if array.dtype.type is np.void and kind in RAW_BITS and array.itemsize == target.itemsize:
        return array.view(target)  # as numpy saves the types that it lacks
    if array.dtype.type is np.void or array.dtype.kind in "mM":
        raise Unfit(f"holds {array.dtype}; save it as {type_name(kind)}.")
    if array.dtype == target:
        return array
    return _as_numbers(array if array.dtype.isbuiltin != 2 else array.astype(np.float64), kind)


def _as_text(array: Array) -> Array:
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    except UnicodeDecodeError as error:
        raise Unfit(f"holds bytes that are not UTF-8, as ONNX's strings must be: {error.object[:40]!r}.") from error
    check_texts(array.shape, max(len(str(text)) for text in texts))
    return np.array(texts, str).reshape(array.shape)


def _as_numbers(array: Array, kind: int) -> Array:
    target = dtype_of(kind)
    source = array if target.kind == "c" else array.real
    with np.errstate(all="ignore"):
        converted = source.astype(target)
        if is_whole(kind):
            # Through the source's own type, as no other holds all its values; the sign shows a wrap that this undoes.
            plain = converted.astype(np.int8) if kind in _NARROW_INTEGERS else converted
            is_lost = (plain.astype(source.dtype) != source) | ((plain < 0) != (source < 0))
        else:
            is_lost = np.isfinite(source) != np.isfinite(
                converted.astype(np.complex128 if target.kind == "c" else float)
            )
    is_lost |= source != array if array.dtype.kind == "c" and target.kind != "c" else False
    if np.any(is_lost):
        index = tuple(map(int, np.unravel_index(np.argmax(is_lost), array.shape)))
        place = f" at {list(index)}" if index else ""
        raise Unfit(f"holds {array[index]}{place}, which is no {type_name(kind)} value.")
    return np.asarray(converted)


def packed(array: Array, kind: int) -> Array:
    """As a worker takes it. Narrow types are packed at the front of a buffer that keeps the logical shape."""
    array = np.asarray(array).astype(dtype_of(kind), order="C")
    bits = RAW_BITS.get(kind)
    if bits is None:
        return array
    raw = array.view(f"uint{max(bits, 8)}")
    if bits >= 8:
        return raw
    per_byte = 8 // bits
    padded = np.pad(raw.ravel() & ((1 << bits) - 1), (0, -raw.size % per_byte)).reshape(-1, per_byte)
    joined = (padded << (bits * np.arange(per_byte))).sum(axis=1).astype(np.uint8)
    return np.pad(joined, (0, raw.size - joined.size)).reshape(raw.shape)


def is_narrow(kind: int) -> bool:
    """The narrowest types may be unsigned, and would turn every fraction into zero."""
    return RAW_BITS.get(kind, 8) < 8 or kind == TensorProto.FLOAT8E8M0
