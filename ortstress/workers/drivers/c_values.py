"""Values to OrtValues and back."""

import ctypes
import math
from ctypes import c_char_p, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from ortstress.model.tensors import NUMPY_TYPES, RAW_BITS, STRING, Array, Value, tensors_in, view_memory, view_raw_bits
from ortstress.workers.drivers.c_table import Handle, Table

_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
# The C enum of element types is ONNX's, but for FLOAT8E8M0, UINT2 and INT2.
_C_TYPES = {24: 26, 25: 24, 26: 25}
_ONNX_TYPES = {in_c: in_onnx for in_onnx, in_c in _C_TYPES.items()}
_INT64 = 7


class Values:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.allocator = table.get("GetAllocatorWithDefaultOptions")
        self.cpu = table.get("CreateCpuMemoryInfo", 1, 0)

    def wrap(self, value: Value, kind: int) -> Handle:
        if isinstance(value, list):
            return self._gather(_SEQUENCE, [self.wrap(item, kind) for item in value])
        if isinstance(value, dict):
            keys, items = tensors_in(value)
            key_kind = STRING if keys.dtype.kind == "U" else _INT64
            items = items if kind == STRING else items.astype(NUMPY_TYPES[kind])
            return self._gather(_MAP, [self._tensor(keys, key_kind), self._tensor(items, kind)])
        return self._tensor(value, kind)

    def _gather(self, container: int, parts: list[Handle]) -> Handle:
        pointers = (c_void_p * len(parts))(*(part.pointer for part in parts))
        pointer = self._table.get("CreateValue", pointers, len(parts), container)
        return Handle(self._table, "Value", pointer, needs=parts)

    def _tensor(self, array: Array, kind: int) -> Handle:
        table, shape = self._table, (c_int64 * array.ndim)(*array.shape)
        if kind != STRING:
            data = (self.cpu, array.ctypes.data, array.nbytes, shape, array.ndim, _C_TYPES.get(kind, kind))
            return Handle(table, "Value", table.get("CreateTensorWithDataAsOrtValue", *data), needs=array)
        pointer = table.get("CreateTensorAsOrtValue", self.allocator, shape, array.ndim, kind)
        value = Handle(table, "Value", pointer)
        texts = (c_char_p * array.size)(*(text.encode() for text in array.flat))
        table.call("FillStringTensor", value, texts, array.size)
        return value

    def unwrap(self, pointer: int) -> Any:
        """A view of ORT's own memory, so that a later overwrite shows. Sequences and maps become lists."""
        table = self._table
        value = Handle(table, "Value", pointer)
        if not pointer or not table.get("HasValue", value):
            return None
        if table.get("GetValueType", value) != _TENSOR:
            count = table.get("GetValueCount", value)
            return [self.unwrap(table.get("GetValue", value, index, self.allocator)) for index in range(count)]
        info = Handle(table, "TensorTypeAndShapeInfo", table.get("GetTensorTypeAndShape", value))
        dimensions = (c_int64 * table.get("GetDimensionsCount", info))()
        table.call("GetDimensions", info, dimensions, len(dimensions))
        shape, kind = tuple(dimensions), table.get("GetTensorElementType", info)
        kind = _ONNX_TYPES.get(kind, kind)
        if kind == STRING:
            return self._strings(value, shape)
        address = table.get("GetTensorMutableData", value)
        if kind in RAW_BITS:
            return view_raw_bits(address, shape, kind, owner=value)
        return view_memory(address, shape, NUMPY_TYPES[kind], owner=value)

    def _strings(self, value: Handle, shape: tuple[int, ...]) -> Array:
        size = self._table.get("GetStringTensorDataLength", value)
        content, starts = ctypes.create_string_buffer(size), (c_size_t * math.prod(shape))()
        self._table.call("GetStringTensorContent", value, content, size, starts, len(starts))
        raw, bounds = content.raw, [*starts, size]
        texts = [raw[bounds[n] : bounds[n + 1]].decode(errors="replace") for n in range(len(starts))]
        return np.array(texts, dtype=object).reshape(shape)
