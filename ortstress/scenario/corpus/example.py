"""An example: one node with values for its inputs. The corpus makes several models of each."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

Array = NDArray[Any]
# A tensor, a sequence or a map.
Value = Array | list[Array] | dict[Any, Any]
Feeds = Mapping[str, Value]

# The first that lets a model have constants that are not also inputs.
_OLDEST_IR_VERSION = 4


class Operator(NamedTuple):
    domain: str
    name: str

    def __str__(self) -> str:
        return f"{self.domain}.{self.name}" if self.domain else self.name


class Kernel(NamedTuple):
    """One entry of ORT's registry."""

    domain: str
    name: str
    first_opset: int
    # As in "tensor(float)".
    types: Sequence[str]


@dataclass(frozen=True)
class Attempt:
    """What one plain run of a model showed, with a pool of two threads."""

    # Why ORT would not run it. Empty if it ran.
    refusal: str = ""
    # The kernels that ran.
    operators: Sequence[str] = ()
    # Whether a kernel shared its work out among the pool.
    is_split: bool = False
    seconds: float = 0.0
    output_bytes: int = 0
    output_types: Sequence[str] = ()


Attempter = Callable[[bytes, Feeds], Attempt]


@dataclass(frozen=True)
class Example:
    name: str
    node: NodeProto
    # By domain.
    opsets: Mapping[str, int]
    values: Feeds
    # Inputs that are declared optional. They are always fed.
    optional: Collection[str] = ()
    # Element types of tensor outputs. ORT infers the ones that are left out.
    output_types: Mapping[str, int] = field(default_factory=dict)

    @property
    def operator(self) -> Operator:
        return Operator(self.node.domain, self.node.op_type)

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.node.output if name]

    def typed_by(self, attempt: Attempt) -> "Example":
        types = {
            name: TensorProto.DataType.Value(kind.removeprefix("tensor(").removesuffix(")").upper())
            for name, kind in zip(self.outputs, attempt.output_types, strict=True)
            if kind.startswith("tensor(")
        }
        return dataclasses.replace(self, output_types=types)

    def model(self, samples: Sequence[Feeds] = ()) -> ModelProto:
        """A model that takes these samples. The inputs that they leave out become constants.

        With constants, the node stands as in a real model, where its outputs go on to other nodes.
        """
        samples = samples or [self.values]
        constants = [name for name in self.values if name not in samples[0]]
        node, passed_on = NodeProto(), []
        node.CopyFrom(self.node)
        node.name = node.op_type
        for index, name in enumerate(self.node.output):
            if constants and name in self.output_types:
                node.output[index] = f"{name}_inner"
                passed_on.append(helper.make_node("Identity", [f"{name}_inner"], [name], f"pass_{name}"))
        inputs = [helper.make_value_info(name, self._type(name, samples)) for name in samples[0]]
        outputs = [
            helper.make_tensor_value_info(name, self.output_types[name], None)
            if name in self.output_types
            else helper.make_empty_tensor_value_info(name)
            for name in self.outputs
        ]
        weights = [numpy_helper.from_array(np.asarray(self.values[name]), name) for name in constants]
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        return helper.make_model(
            helper.make_graph([node, *passed_on], self.name, inputs, outputs, weights),
            opset_imports=opsets,
            ir_version=max(_OLDEST_IR_VERSION, helper.find_min_ir_version_for(opsets, ignore_unknown=True)),
        )

    def _type(self, name: str, samples: Sequence[Feeds]) -> TypeProto:
        kind = _type_of([sample[name] for sample in samples], list(self.values).index(name))
        return helper.make_optional_type_proto(kind) if name in self.optional else kind


def _type_of(values: Sequence[Value], number: int) -> TypeProto:
    value = values[0]
    if isinstance(value, list):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(_element_type(value[0]), None))
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        item_type = TensorProto.FLOAT if isinstance(item, float) else _element_type(np.array(item))
        return helper.make_map_type_proto(_element_type(np.array(key)), helper.make_tensor_type_proto(item_type, []))
    axes = zip(*(np.asarray(each).shape for each in values), strict=True)
    # Only a dimension with a name can be fixed for a provider that needs that.
    shape = [lengths[0] if len(set(lengths)) == 1 else f"d{number}_{axis}" for axis, lengths in enumerate(axes)]
    return helper.make_tensor_type_proto(_element_type(value), shape)


def _element_type(array: Array) -> int:
    return helper.np_dtype_to_tensor_dtype(array.dtype)
