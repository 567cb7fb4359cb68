"""Reads real inputs: .npy, .npz and .pb files, and ONNX's test_data_set_* folders."""

import contextlib
import glob
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper
from onnx.checker import ValidationError

from ortstress.data.tensors import Array, Value
from ortstress.errors import suggest
from ortstress.scenario import limits
from ortstress.scenario.inputs.conversion import Unfit, convert
from ortstress.scenario.model import TensorInfo
from ortstress.scenario.variant import Variant

TEST_DATA = "test_data_set_*"
Sample = dict[str, Value]
_UNREADABLE = (ValueError, OSError, EOFError, TypeError, KeyError, BadZipFile, zlib.error, DecodeError, ValidationError)


def sample_paths(variant: Variant, session: str) -> list[Path]:
    paths: list[Path] = []
    for written in variant.scenario.sessions[session].samples:
        found = _matches(variant.folder, written) or _matches(variant.folder, written.replace("\\", "/"))
        found = [sample for path in found for sample in _samples_in(path)]
        if not found:
            problem = f"no .npz file or {TEST_DATA} folder matches {variant.folder / written}."
            variant.fail(f"sessions.{session}.samples", f"{problem} A relative path starts from the scenario's folder.")
        paths += sorted(found, key=_in_natural_order)
    return list(dict.fromkeys(paths))


def _matches(folder: Path, written: str) -> list[Path]:
    pattern = Path(written).expanduser()
    if (folder / pattern).exists():
        return [folder / pattern]
    return [folder / each for each in glob.glob(str(pattern), root_dir=folder, recursive=True)]


def _samples_in(path: Path) -> list[Path]:
    """A folder that is no sample itself stands for the samples in it."""
    if not path.is_dir() or path.match(TEST_DATA) or any(path.glob("input_*.pb")):
        return [path]
    visible = [each for each in path.iterdir() if not each.name.startswith(".")]
    return [each for each in visible if each.suffix.lower() == ".npz" or each.match(TEST_DATA)]


def _in_natural_order(path: Path) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(path))]


def read_sample(path: Path, inputs: Mapping[str, TensorInfo]) -> Sample:
    """The inputs that it holds. Raises Unfit."""
    values = _read_folder(path, inputs) if path.is_dir() else _named(_read_numpy(path), inputs)
    sample = {}
    for name, value in values.items():
        try:
            sample[name] = _fitted(value, inputs[name])
        except Unfit as error:
            raise Unfit(f"has an input '{name}' that {error}") from error
    return sample


def why_missing(path: Path, name: str) -> str:
    if path.is_dir():
        return "Add its input_N.pb"
    return f"{suggest(name, _read_numpy(path))} Save it under the input's name".replace("Choose from", "It has")


def read_input(path: Path, name: str, info: TensorInfo) -> Value:
    """For `file:`. Raises Unfit."""
    if path.suffix.lower() == ".pb":
        return _fitted(_read_message(path, info)[1], info)
    arrays = _read_numpy(path)
    found = _by_name(arrays, name, info)
    if found is None and len(arrays) != 1:
        raise Unfit(f"has no array '{name}'. {suggest(name, arrays)}")
    return _fitted(next(iter(arrays.values())) if found is None else found, info)


@contextlib.contextmanager
def _reading(path: Path, problem: str) -> Iterator[None]:
    try:
        if path.stat().st_size > limits.TENSOR_BYTES:
            raise Unfit(f"is over the limit of {limits.TENSOR_BYTES >> 30} GiB for a tensor.")
        yield
    except MemoryError as error:
        raise Unfit("declares more data than fits in memory.") from error
    except _UNREADABLE as error:
        raise Unfit(problem) from error


def _read_numpy(path: Path) -> dict[str, Array]:
    advice = "Write it with numpy.save or numpy.savez; for strings use dtype=str, since objects need pickle."
    with _reading(path, f"is not a plain .npy or .npz file. {advice}"), path.open("rb") as stream:
        file = np.load(stream, allow_pickle=False)
        if isinstance(file, np.ndarray):
            return {"arr_0": file}
        if any(entry.file_size > limits.TENSOR_BYTES for entry in file.zip.infolist()):
            raise Unfit(f"holds a tensor over the limit of {limits.TENSOR_BYTES >> 30} GiB.")
        return {name: array for name, array in file.items() if isinstance(array, np.ndarray)}


def _named(arrays: Mapping[str, Array], inputs: Mapping[str, TensorInfo]) -> Sample:
    found = {name: _by_name(arrays, name, info) for name, info in inputs.items()}
    if all(value is None for value in found.values()):  # numpy.savez without names
        found = {name: arrays.get(f"arr_{position}") for position, name in enumerate(inputs)}
    return {name: value for name, value in found.items() if value is not None}


def _by_name(arrays: Mapping[str, Array], name: str, info: TensorInfo) -> Value:
    if info.key_type and {f"{name}.keys", f"{name}.values"} <= arrays.keys():
        keys, values = arrays[f"{name}.keys"].ravel().tolist(), arrays[f"{name}.values"].ravel().tolist()
        if len(keys) != len(values):
            raise Unfit(f"has {len(keys)} keys and {len(values)} values for '{name}'.")
        return dict(zip(keys, values, strict=True))
    items: list[Array] = []
    while info.is_sequence and f"{name}.{len(items)}" in arrays:
        items.append(arrays[f"{name}.{len(items)}"])
    return items or arrays.get(name)


def _read_folder(folder: Path, inputs: Mapping[str, TensorInfo]) -> Sample:
    """Files go by their number, unless the tensors in them bear the inputs' names."""
    paths = sorted(folder.glob("input_*.pb"), key=_in_natural_order)
    sample, by_own_name = {}, {}
    for path in paths:
        number = path.stem.removeprefix("input_")
        if not number.isdecimal():
            continue
        name = next(iter(list(inputs)[int(number) :]), None)
        try:
            own_name, value = _read_message(path, inputs.get(name or ""))
        except Unfit as error:
            raise Unfit(f"has an {path.name} that {error}") from error
        by_own_name[own_name] = value
        if name is not None:
            sample[name] = value
    named = {name: value for name, value in by_own_name.items() if name in inputs}
    return named if len(named) >= len(sample) else sample


def _read_message(path: Path, info: TensorInfo | None) -> tuple[str, Value]:
    """A protobuf does not say what it is, so the input's type decides."""
    with _reading(path, "is not an ONNX value of this input's kind. Write it with onnx.numpy_helper."):
        data = path.read_bytes()
        if info is not None and info.is_optional and not _is_whole_tensor(data):
            optional = OptionalProto.FromString(data)
            has_value = optional.HasField("tensor_value") or optional.HasField("sequence_value")
            return optional.name, numpy_helper.to_optional(optional) if has_value else None
        if info is not None and info.is_sequence:
            sequence = SequenceProto.FromString(data)
            if sequence.elem_type not in (SequenceProto.UNDEFINED, SequenceProto.TENSOR) or _is_whole_tensor(data):
                raise ValueError
            return sequence.name, [numpy_helper.to_array(tensor) for tensor in sequence.tensor_values]
        if info is not None and info.key_type:
            mapping = MapProto.FromString(data)
            return mapping.name, numpy_helper.to_dict(mapping)
        tensor = TensorProto.FromString(data)
        return tensor.name, numpy_helper.to_array(tensor, str(path.parent))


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
