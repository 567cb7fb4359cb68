"""ONNX element types as numpy sees them, and fresh copies of inputs."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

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


def save_arrays(path: Path, arrays: Sequence[Array]) -> None:
    """By position, since ONNX names need not be file names. Strings are stored as text, never pickled."""
    np.savez(path, *(array.astype(str) if array.dtype == object else array for array in arrays))


def read_arrays(path: Path) -> list[Array]:
    with np.load(path, allow_pickle=False) as file:
        return [file[f"arr_{index}"] for index in range(len(file.files))]


def resized(array: Array, axis: int, size: int) -> Array:
    """Cut short or repeated along one axis, so that it holds only values that it held before."""
    if not array.shape[axis]:
        return np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return np.take(array, np.arange(size), axis, mode="wrap")


def fresh_copy(feed: Mapping[str, Array]) -> dict[str, Array]:
    """New buffers, and new str objects, so that a call owns all that it is given."""
    return {name: array.astype(object) if array.dtype.kind == "U" else array.copy() for name, array in feed.items()}
