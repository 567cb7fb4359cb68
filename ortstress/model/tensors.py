"""ONNX element types as numpy sees them, and the values that are made of them."""

import ctypes
import hashlib
import itertools
import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
# An input or an output: an Array, a list (ONNX's sequence), a dict (its map), or None (an empty optional).
Value = Any

STRING, BFLOAT16 = 8, 16
NUMPY_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
}
# Types that numpy lacks, with their width in bits. They travel as unsigned integers.
RAW_BITS = {BFLOAT16: 16, 17: 8, 18: 8, 19: 8, 20: 8, 21: 4, 22: 4, 23: 4, 24: 8, 25: 2, 26: 2}


def view_memory(address: int, shape: Sequence[int], dtype: str, owner: object = None) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size:
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return np.frombuffer(memory, dtype).reshape(shape)


def view_raw_bits(address: int, shape: Sequence[int], kind: int, owner: object = None) -> Array:
    bits = RAW_BITS[kind]
    if bits < 8:  # packed; the unused end of a last, partial byte is undefined, so it is left out
        return view_memory(address, [math.prod(shape) * bits // 8], "uint8", owner)
    return view_memory(address, shape, f"uint{bits}", owner)


def save_arrays(path: Path, values: Sequence[Value]) -> None:
    """By position, since ONNX names need not be file names. Strings are stored as text, never pickled.

    Unless all are tensors, one more entry, `layout`, says in JSON how the arrays make up the values.
    """
    arrays = [array.astype(str) if array.dtype == object else array for array in tensors_in(list(values))]
    if all(isinstance(value, np.ndarray) for value in values):
        np.savez(path, *arrays)
    else:
        np.savez(path, *arrays, layout=json.dumps(_layout(list(values))))


def _layout(value: Value) -> Any:
    if isinstance(value, list):
        return [_layout(item) for item in value]
    if value is None:
        return None
    return "map" if isinstance(value, dict) else "tensor"


def read_arrays(path: Path) -> list[Value]:
    # Not `np.load`, which in most releases searches a list of all the names for each.
    with zipfile.ZipFile(path) as archive:

        def read(name: str) -> Array:
            with archive.open(f"{name}.npy") as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)

        names = archive.namelist()
        layout = json.loads(str(read("layout"))) if "layout.npy" in names else ["tensor"] * len(names)
        return list(_rebuild(layout, (read(f"arr_{index}") for index in itertools.count())))


def _rebuild(layout: Any, arrays: Iterator[Array]) -> Value:
    if isinstance(layout, list):
        return [_rebuild(item, arrays) for item in layout]
    if layout == "map":
        return dict(zip(next(arrays).tolist(), next(arrays).tolist(), strict=True))
    return None if layout is None else next(arrays)


def tensors_in(value: Value) -> Iterator[Array]:
    """A map gives two: its keys and its values."""
    if isinstance(value, dict):
        yield from (np.array(list(value)), np.array(list(value.values())))
    elif isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value


def digest_of(value: Value) -> str:
    digest = hashlib.sha256(repr(_layout(value)).encode())
    for array in tensors_in(value):
        digest.update(repr(array.shape).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.kind in "OU" else array.tobytes())
    return digest.hexdigest()[:16]


def resized(array: Array, axis: int, size: int) -> Array:
    """Cut short or repeated along one axis, so that it holds only values that it held before."""
    if not array.shape[axis]:
        return np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    # Not `mode="wrap"`, which wraps each index by subtracting again and again.
    indices: Array = np.arange(size) % array.shape[axis]
    return np.take(array, indices, axis)


def fresh_copy(feed: Mapping[str, Value]) -> dict[str, Value]:
    """New buffers, and new str objects, so that a call owns all that it is given."""
    return {name: _copied(value) for name, value in feed.items()}


def _copied(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return value.astype(object) if value.dtype.kind == "U" else value.copy()
    return dict(value) if isinstance(value, dict) else [_copied(item) for item in value]
