"""A short way to write examples down."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from ortstress.scenario.corpus.example import Array, Example, Value


class Domain:
    """Calling it makes an example: the operator, then its inputs in order, with None for one that is left out."""

    def __init__(self, name: str, opset: int) -> None:
        self._name = name
        self._opset = opset
        self._made: list[str] = []

    def __call__(
        self, op_type: str, *inputs: Value | None, outputs: int | Sequence[int] = 1, **attributes: Any
    ) -> Example:
        """`outputs` is their number, or their element types where ORT cannot infer those."""
        input_names = ["" if value is None else f"input_{index}" for index, value in enumerate(inputs)]
        output_names = [f"output_{index}" for index in range(outputs if isinstance(outputs, int) else len(outputs))]
        self._made.append(op_type)
        return Example(
            name=f"{op_type.lower()}_{self._made.count(op_type)}",
            node=helper.make_node(op_type, input_names, output_names, domain=self._name, **attributes),
            opsets={self._name: self._opset},
            values={name: value for name, value in zip(input_names, inputs, strict=True) if value is not None},
            output_types={} if isinstance(outputs, int) else dict(zip(output_names, outputs, strict=True)),
        )


class Dice:
    """Random tensors, by shape. They are the same every time for one name."""

    def __init__(self, name: str) -> None:
        self._generator = np.random.default_rng(zlib.crc32(name.encode()))

    def floats(self, *shape: int) -> Array:
        return self._generator.uniform(-1, 1, shape).astype(np.float32)

    def scales(self, *shape: int) -> Array:
        return self._generator.uniform(0.01, 0.05, shape).astype(np.float32)

    def unsigned(self, *shape: int) -> Array:
        return self._generator.integers(0, 128, shape, np.uint8)

    def signed(self, *shape: int) -> Array:
        return self._generator.integers(-64, 64, shape, np.int8)

    def ids(self, *shape: int) -> Array:
        """Fit for any table of eight rows or more."""
        return self._generator.integers(1, 8, shape, np.int64)


def int32(values: Any) -> Array:
    return np.array(values, np.int32)


def int64(values: Any) -> Array:
    return np.array(values, np.int64)


def float32(values: Any) -> Array:
    return np.array(values, np.float32)


def strings(values: Any) -> Array:
    return np.array(values, object)
