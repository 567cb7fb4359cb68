"""Reads real inputs: .npy, .npz and .pb files, and ONNX's test_data_set_* folders."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper
from onnx.checker import ValidationError

from ortstress.errors import suggest
from ortstress.model.memory_limit import byte_size
from ortstress.model.tensors import Array, Value
from ortstress.scenario import limits
from ortstress.scenario.inputs.conversion import convert, dtype_of
from ortstress.scenario.inputs.finding import in_natural_order
from ortstress.scenario.inputs.footprint import ENTRY_BYTES, ITEM_BYTES, check_set, check_texts, tensor_bytes
from ortstress.scenario.inputs.numpy_files import StoredArray, holds_one_array, open_arrays
from ortstress.scenario.inputs.unfit import Unfit
from ortstress.scenario.model_info import TensorInfo

Sample = dict[str, Value]
# One input in a .npz file: a tensor, a sequence's tensors, or a map's keys and values.
_Stored = StoredArray | list[StoredArray] | tuple[StoredArray, StoredArray]
_UNREADABLE = (ValueError, OSError, EOFError, TypeError, KeyError, RuntimeError, TokenError)
_DAMAGED = (BadZipFile, zlib.error, DecodeError, ValidationError)
SMALLER = "Give a smaller one."


def sample_bytes(path: Path, inputs: Mapping[str, TensorInfo]) -> int:
    """What it will take once read, from headers and file sizes alone. Raises Unfit."""
    if path.is_dir():
        return sum(file.stat().st_size for file in path.glob("input_*.pb"))
    size = 0
    with _opened(path) as arrays:
        for name, stored in _named(arrays, inputs).items():
            with _within(f"input '{name}'"):
                size += _stored_bytes(stored, inputs[name])
    return size


def read_sample(path: Path, inputs: Mapping[str, TensorInfo]) -> Sample:
    """The inputs that it holds. Raises Unfit."""
    if path.is_dir():
        values = _read_folder(path, inputs)
    else:
        with _opened(path) as arrays:
            values = {name: _read_stored(stored, name) for name, stored in _named(arrays, inputs).items()}
    for name, value in values.items():
        with _within(f"input '{name}'"):
            values[name] = _fitted(value, inputs[name])
    return values


def why_missing(path: Path, name: str) -> str:
    if path.is_dir():
        return "Add its input_N.pb"
    if holds_one_array(path):
        return "A .npy file holds only the first input: save them all in one .npz file"
    with _opened(path) as arrays:
        return f"{suggest(name, arrays)} Save it under the input's name".replace("Choose from", "It has")


def read_input(path: Path, name: str, info: TensorInfo) -> Value:
    """For `file:`. Raises Unfit."""
    if path.suffix.lower() == ".pb":
        return _fitted(_read_message(path, info)[1], info)
    with _opened(path) as arrays:
        found = _by_name(arrays, name, info)
        if found is None and len(arrays) != 1:
            raise Unfit(f"has no array '{name}'. {suggest(name, arrays)}")
        found = found or next(iter(arrays.values()))
        check_set(_stored_bytes(found, info), SMALLER)
        value = _read_stored(found, name)
    return _fitted(value, info)


@contextlib.contextmanager
def _within(part: str) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise Unfit(f"has an {part} that {error}") from error


@contextlib.contextmanager
def _reading(problem: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise Unfit(f"cannot be read: {error.strerror}.") from error
    except (*_UNREADABLE, *_DAMAGED) as error:
        raise Unfit(problem) from error


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, StoredArray]]:
    advice = "Write it with numpy.save or numpy.savez; for strings use dtype=str, since objects need pickle."
    with _reading(f"is not a plain .npy or .npz file. {advice}"), open_arrays(path) as arrays:
        yield arrays


def _named(arrays: Mapping[str, StoredArray], inputs: Mapping[str, TensorInfo]) -> dict[str, _Stored]:
    found = {name: _by_name(arrays, name, info) for name, info in inputs.items()}
    if all(value is None for value in found.values()):  # numpy.savez without names
        found = {name: arrays.get(f"arr_{position}") for position, name in enumerate(inputs)}
    return {name: value for name, value in found.items() if value is not None}


def _by_name(arrays: Mapping[str, StoredArray], name: str, info: TensorInfo) -> _Stored | None:
    if info.key_type and {f"{name}.keys", f"{name}.values"} <= arrays.keys():
        return arrays[f"{name}.keys"], arrays[f"{name}.values"]
    items: list[StoredArray] = []
    while info.is_sequence and f"{name}.{len(items)}" in arrays:
        items.append(arrays[f"{name}.{len(items)}"])
    return items or arrays.get(name)


def _stored_bytes(stored: _Stored, info: TensorInfo) -> int:
    """In the wider of its own type and the input's."""
    size = 0
    for array in [stored] if isinstance(stored, StoredArray) else stored:
        shape, dtype = array.layout
        least = ENTRY_BYTES if info.key_type else 1
        size += tensor_bytes(shape, max(dtype.itemsize, dtype_of(info.element_type).itemsize, least), SMALLER)
        if info.is_sequence:
            size += ITEM_BYTES * (shape[0] if array is stored and shape else 1)
    return size


def _read_stored(stored: _Stored, name: str) -> Value:
    if isinstance(stored, StoredArray):
        return stored.read()
    if isinstance(stored, list):
        return [item.read() for item in stored]
    keys, values = (part.read().ravel().tolist() for part in stored)
    if len(keys) != len(values):
        raise Unfit(f"has {len(keys)} keys and {len(values)} values for '{name}'.")
    return dict(zip(keys, values, strict=True))


def _read_folder(folder: Path, inputs: Mapping[str, TensorInfo]) -> Sample:
    """Files go by their number, unless the tensors in them bear the inputs' names."""
    paths = sorted(folder.glob("input_*.pb"), key=in_natural_order)
    names, sample, by_own_name = dict(enumerate(inputs)), {}, {}
    for path in paths:
        number = path.stem.removeprefix("input_")
        if not number.isdecimal():
            continue
        name = names.get(int(number))
        with _within(path.name):
            own_name, value = _read_message(path, inputs.get(name or ""))
        by_own_name[own_name] = value
        if name is not None:
            sample[name] = value
    named = {name: value for name, value in by_own_name.items() if name in inputs}
    return named if len(named) >= len(sample) else sample


def _read_message(path: Path, info: TensorInfo | None) -> tuple[str, Value]:
    """A protobuf does not say what it is, so the input's type decides."""
    with _reading("is not an ONNX value of this input's kind. Write it with onnx.numpy_helper."):
        if path.stat().st_size > limits.TENSOR_BYTES:
            raise Unfit(f"is over the limit of {byte_size(limits.TENSOR_BYTES)} for a tensor. {SMALLER}")
        check_set(path.stat().st_size, SMALLER)
        data = path.read_bytes()
        if info is not None and info.is_optional and not _is_whole_tensor(data):
            optional = OptionalProto.FromString(data)
            has_value = optional.HasField("tensor_value") or optional.HasField("sequence_value")
            return optional.name, numpy_helper.to_optional(optional) if has_value else None
        if info is not None and info.is_sequence:
            sequence = SequenceProto.FromString(data)
            if sequence.elem_type not in (SequenceProto.UNDEFINED, SequenceProto.TENSOR) or _is_whole_tensor(data):
                raise ValueError
            return sequence.name, [_array_of(tensor, path.parent, info) for tensor in sequence.tensor_values]
        if info is not None and info.key_type:
            mapping = MapProto.FromString(data)
            return mapping.name, numpy_helper.to_dict(mapping)
        tensor = TensorProto.FromString(data)
        return tensor.name, _array_of(tensor, path.parent, info)


def _array_of(tensor: TensorProto, folder: Path, info: TensorInfo | None) -> Array:
    """The file's size says little: the data may be in another, or of a narrower type than the input's."""
    if tensor.data_type == TensorProto.STRING:
        check_texts(tensor.dims, max(map(len, tensor.string_data), default=0))
    else:
        kinds = [tensor.data_type, *([info.element_type] if info else [])]
        check_set(tensor_bytes(tensor.dims, max(dtype_of(kind).itemsize for kind in kinds), SMALLER), SMALLER)
    return numpy_helper.to_array(tensor, str(folder))


def _is_whole_tensor(data: bytes) -> bool:
    """Whether it is a bare tensor, as people also save an optional one."""
    try:
        tensor = TensorProto.FromString(data)
    except DecodeError:
        return False
    return bool(tensor.HasField("raw_data"))


def _fitted(value: Value, info: TensorInfo) -> Value:
    if value is None:
        return None
    if info.key_type:
        if not isinstance(value, dict):
            raise Unfit("is no map. In a .npz file, save one as NAME.keys and NAME.values.")
        keys = convert(np.array(list(value)), info.key_type)
        items = convert(np.array([np.asarray(item).item() for item in value.values()]), info.element_type)
        return dict(zip(keys.tolist(), items.tolist(), strict=True))
    if not info.is_sequence:
        return _fitted_tensor(value, info)
    if not isinstance(value, list) and not value.ndim:
        raise Unfit("is no sequence. In a .npz file, save one as NAME.0, NAME.1 and so on.")
    # ORT does not hold a sequence's tensors to their declared shape.
    return [convert(np.asarray(item), info.element_type) for item in value]


def _fitted_tensor(array: Array, info: TensorInfo) -> Array:
    array = convert(array, info.element_type)
    check_shape(list(array.shape), info)
    return array


def check_shape(shape: list[int], info: TensorInfo) -> None:
    declared = info.shape
    # Exporters declare no dimensions at all for a rank that they do not know, and ORT then takes any.
    if not declared:
        return
    pairs = zip(declared, shape, strict=False)
    if len(shape) != len(declared) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        needed = ", ".join(str(dim) if dim != "" else "any" for dim in declared)
        raise Unfit(f"has the shape {shape}, and the model needs [{needed}].")
