"""Generates a session's input sets from its model's signature and the scenario's hints."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ortstress.data.plan import DimRange
from ortstress.data.tensors import NUMPY_TYPES, RAW_BITS, STRING, Array
from ortstress.errors import suggest
from ortstress.scenario import limits
from ortstress.scenario.model import ModelInfo, TensorInfo
from ortstress.scenario.reader import FALSE, TRUE
from ortstress.scenario.schema import Input, SizeRange
from ortstress.scenario.variant import Variant

_MIN_SETS = 4
_BATCH, _LENGTH, _IMAGE_SIDE = 2, 8, 224


def default_sizes(model: ModelInfo) -> dict[str, int]:
    return {
        dim: _default_size(info, axis)
        for info in reversed(model.inputs.values())
        for axis, dim in enumerate(info.shape or ())
        if isinstance(dim, str) and dim
    }


def _default_size(info: TensorInfo, axis: int) -> int:
    if axis == 0:
        return _BATCH
    if info.channels is None:
        return _LENGTH
    return info.channels if axis == 1 else _IMAGE_SIDE


def _spread(sizes: SizeRange) -> list[int]:
    return sorted({sizes.low, (sizes.low + sizes.high) // 2, sizes.high})


def dim_ranges(variant: Variant, name: str, model: ModelInfo) -> tuple[DimRange, ...]:
    ranges = []
    for dim, sizes in variant.scenario.sessions[name].dims.items():
        if isinstance(sizes, SizeRange):
            axes = {
                each: [n for n, d in enumerate(info.shape or ()) if d == dim] for each, info in model.inputs.items()
            }
            ranges.append(DimRange(dim, sizes.low, sizes.high, {each: found for each, found in axes.items() if found}))
    return tuple(ranges)


def generate_inputs(variant: Variant, name: str, model: ModelInfo) -> list[list[Array]]:
    """Each set holds one array per model input, in the model's order."""
    session, key, defaults = variant.scenario.sessions[name], f"sessions.{name}", default_sizes(model)
    dims = {dim: _spread(sizes) if isinstance(sizes, SizeRange) else sizes for dim, sizes in session.dims.items()}
    for dim, sizes in dims.items():
        if dim not in defaults:
            variant.fail(f"{key}.dims.{dim}", f"the model has no dimension '{dim}'. {suggest(dim, defaults)}")
        if not 1 <= len(sizes) <= limits.INPUT_SETS:
            variant.fail(f"{key}.dims.{dim}", f"give from 1 to {limits.INPUT_SETS} sizes.")
    for given in session.inputs:
        if given not in model.inputs:
            variant.fail(f"{key}.inputs.{given}", f"the model has no input '{given}'. {suggest(given, model.inputs)}")
    makers = [
        _Maker(variant, f"{key}.inputs.{input_name}", info, session.inputs.get(input_name, Input()))
        for input_name, info in model.inputs.items()
    ]
    # A file or a shape fixes the dimensions that its input shares with others.
    fixed = {dim: size for maker in makers for dim, size in maker.fixed_sizes().items()}
    shapes = max([1, *map(len, dims.values())])
    sets = []
    # Two sets at least for each shape, so that calls of one shape can still differ.
    for number in range(shapes * max(2, math.ceil(_MIN_SETS / shapes))):
        chosen = {dim: sizes[number % shapes % len(sizes)] for dim, sizes in dims.items()}
        random = np.random.default_rng([variant.scenario.seed % (1 << 63), zlib.crc32(name.encode()), number])
        sets.append([maker.make(defaults | fixed | chosen, random) for maker in makers])
    return sets


class _Maker:
    def __init__(self, variant: Variant, key: str, info: TensorInfo, spec: Input) -> None:
        self._variant = variant
        self._key = key
        self._info = info
        self._spec = spec
        kind = info.element_type
        if kind not in (*NUMPY_TYPES, *RAW_BITS, STRING):
            variant.fail(key, "this input is not a tensor, and only tensors can be generated or given.")
        self._dtype: np.dtype[Any] = np.dtype(str if kind == STRING else helper.tensor_dtype_to_np_dtype(kind))
        self._given = None if spec.file is None else self._load(spec.file)

    def _load(self, written: str) -> Array:
        path = self._variant.file(f"{self._key}.file", written)
        if path.stat().st_size > limits.TENSOR_BYTES:
            self._variant.fail(f"{self._key}.file", f"the limit for a tensor is {limits.TENSOR_BYTES >> 30} GiB.")
        try:
            array = np.array(np.load(path, allow_pickle=False, mmap_mode="r").view())
        except (ValueError, OSError, EOFError, AttributeError):
            advice = "Write one array with numpy.save; for strings use dtype=str, since objects need pickle."
            self._variant.fail(f"{self._key}.file", f"{path} is not a plain .npy file. {advice}")
        if self._info.element_type not in RAW_BITS and not np.can_cast(array.dtype, self._dtype, "same_kind"):
            self._variant.fail(f"{self._key}.file", f"{path} holds {array.dtype}; save it as {self._dtype.name}.")
        return array

    def fixed_sizes(self) -> dict[str, int]:
        shape = self._spec.shape if self._given is None else list(self._given.shape)
        declared = self._info.shape
        if shape is None or declared is None:
            return {}
        pairs = list(zip(declared, shape, strict=False))
        if len(shape) != len(declared) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            self._variant.fail(self._key, f"its shape is {shape}, and the model needs {list(declared)}.")
        return {dim: size for dim, size in pairs if isinstance(dim, str) and dim}

    def make(self, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
        values = self._given if self._given is not None else self._values(self._shape(sizes), random)
        array = np.asarray(values).astype(self._dtype, order="C")
        bits = RAW_BITS.get(self._info.element_type)
        return array if bits is None else _as_bits(array, bits)

    def _shape(self, sizes: Mapping[str, int]) -> list[int]:
        shape = self._spec.shape
        if shape is None:
            if self._info.shape is None:
                self._variant.fail(self._key, "the model does not state this input's shape. Give `shape` or `file`.")
            shape = [
                dim if isinstance(dim, int) else sizes.get(dim, _default_size(self._info, axis))
                for axis, dim in enumerate(self._info.shape)
            ]
        item_bytes = self._dtype.itemsize or 4 * max(24, len(self._spec.value or ""))
        if math.prod(size or 1 for size in shape) * item_bytes > limits.TENSOR_BYTES:
            problem = f"shape {shape} is over the limit of {limits.TENSOR_BYTES >> 30} GiB for a tensor."
            self._variant.fail(self._key, f"{problem} Choose smaller `dims`.")
        return shape

    def _values(self, shape: list[int], random: np.random.Generator) -> Any:
        spec, family = self._spec, self._dtype.kind
        if spec.value is not None:
            return np.full(shape, self._constant(spec.value))
        if family == "U":
            return np.char.add("word", random.integers(0, 10_000, shape).astype(str))
        if family == "b":
            return random.integers(0, 2, shape)
        low, high = self._range()
        if family in "iu":
            return random.integers(math.ceil(low), math.ceil(high), shape, dtype=self._dtype)
        values = random.uniform(low, high, shape)
        return values + 1j * random.uniform(low, high, shape) if family == "c" else values

    def _range(self) -> tuple[float, float]:
        bits = RAW_BITS.get(self._info.element_type, 8)
        # The narrowest types may be unsigned, and would turn every fraction into zero.
        is_narrow = bits < 8 or self._info.element_type == TensorProto.FLOAT8E8M0
        usual: tuple[float, float] = (0.5, min(8, 2 ** (bits - 1))) if is_narrow else (-1.0, 1.0)
        if self._dtype.kind in "iu":
            bounds = np.iinfo(self._dtype)
            # 0 and 1 suit masks, type ids and indexes alike. Bytes are usually pixels.
            usual = (bounds.min, bounds.max + 1) if bounds.bits == 8 else (0, 2)
            usual = (0, min(self._info.table_rows, bounds.max)) if self._info.table_rows else usual
        low = usual[0] if self._spec.low is None else self._spec.low
        high = max(usual[1], low + 1) if self._spec.high is None else self._spec.high
        if self._dtype.kind in "iu":
            if math.ceil(low) >= math.ceil(high) or low < bounds.min or high > bounds.max + 1:
                self._variant.fail(self._key, f"`low` must be below `high`, and both must fit {self._dtype}.")
        elif low > high or not math.isfinite(high - low):
            self._variant.fail(self._key, f"`low` ({low}) must be below `high` ({high}).")
        return low, high

    def _constant(self, text: str) -> Any:
        family = self._dtype.kind
        if family == "U":
            return text
        if text.lower() in TRUE + FALSE:
            return text.lower() in TRUE
        try:
            if family in "iu" and not float(text).is_integer():
                raise ValueError
            return self._dtype.type(int(float(text)) if family in "iu" else float(text))
        except (ValueError, OverflowError):
            self._variant.fail(f"{self._key}.value", f"'{text}' is no {self._dtype.name} value.")


def _as_bits(array: Array, bits: int) -> Array:
    """Narrow types are packed at the front of a buffer that keeps the logical shape."""
    raw = array.view(f"uint{max(bits, 8)}")
    if bits >= 8:
        return raw
    per_byte = 8 // bits
    padded = np.pad(raw.ravel() & ((1 << bits) - 1), (0, -raw.size % per_byte)).reshape(-1, per_byte)
    packed = (padded << (bits * np.arange(per_byte))).sum(axis=1).astype(np.uint8)
    return np.pad(packed, (0, raw.size - packed.size)).reshape(raw.shape)
