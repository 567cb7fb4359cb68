"""A stand-in for a private model: the same operators and shapes, with neutral names and random numbers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from ortstress.explain.reduction.cutting import Array

# So few integers are a shape, axes or pads, without which the model would not run.
_MOST_KEPT_INTEGERS = 8
# A mode or an equation. Anything longer may be a vocabulary.
_LONGEST_KEPT_TEXT = 32
_SETTINGS = (AttributeProto.INT, AttributeProto.FLOAT)
KEPT = (
    "its operators, shapes and settings, scalars, lists of up to "
    f"{_MOST_KEPT_INTEGERS} integers, and the range of longer ones"
)


class CannotDisguise(Exception):
    """The model holds data that cannot be replaced blind, such as a tree or a vocabulary."""


class Disguise:
    """Builds everything anew from the parts that it knows, so that no other field can slip through."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        # By kind of thing, then by real name.
        self._aliases: dict[str, dict[str, str]] = defaultdict(dict)

    def model(self, model: ModelProto) -> ModelProto:
        model = inline_local_functions(model) if model.functions else model
        return helper.make_model(
            self._graph(model.graph), ir_version=model.ir_version, opset_imports=model.opset_import
        )

    def samples(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Even a short list of integers is replaced here: it may be a sentence."""
        return [[self._random_like(array) for array in arrays] for arrays in samples]

    def _alias(self, kind: str, name: str) -> str:
        aliases = self._aliases[kind]
        return aliases.setdefault(name, f"{kind}_{len(aliases)}") if name else ""

    def _graph(self, graph: GraphProto) -> GraphProto:
        if graph.sparse_initializer:
            raise CannotDisguise("it has sparse weights")
        return helper.make_graph(
            inputs=[self._value(each) for each in graph.input],
            nodes=[self._node(node) for node in graph.node],
            outputs=[self._value(each) for each in graph.output],
            initializer=[self._tensor(each, self._alias("value", each.name)) for each in graph.initializer],
            name="graph",
        )

    def _value(self, value: ValueInfoProto) -> ValueInfoProto:
        name, tensor = self._alias("value", value.name), value.type.tensor_type
        if not tensor.elem_type:
            return helper.make_empty_tensor_value_info(name)
        shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
        return helper.make_tensor_value_info(name, tensor.elem_type, shape if tensor.HasField("shape") else None)

    def _node(self, node: NodeProto) -> NodeProto:
        inputs = [self._alias("value", name) for name in node.input]
        outputs = [self._alias("value", name) for name in node.output]
        name = self._alias("node", node.name or "".join(node.output))
        neutral = helper.make_node(node.op_type, inputs, outputs, name, domain=node.domain)
        neutral.attribute.extend(self._attribute(node, attribute) for attribute in node.attribute)
        return neutral

    def _attribute(self, node: NodeProto, attribute: AttributeProto) -> AttributeProto:
        kind, value = attribute.type, helper.get_attribute_value(attribute)
        is_short_text = kind == AttributeProto.STRING and len(value) <= _LONGEST_KEPT_TEXT
        is_short_list = kind == AttributeProto.INTS and len(value) <= _MOST_KEPT_INTEGERS
        if kind == AttributeProto.GRAPH:
            value = self._graph(value)
        elif kind == AttributeProto.TENSOR:
            value = self._tensor(value, "")
        elif kind == AttributeProto.FLOATS:
            value = self._random_like(np.array(value, np.float32)).tolist()
        elif kind not in _SETTINGS and not is_short_text and not is_short_list:
            raise CannotDisguise(f"{node.op_type} keeps data in its attribute {attribute.name}")
        return helper.make_attribute(attribute.name, value, attr_type=kind)

    def _tensor(self, tensor: TensorProto, name: str) -> TensorProto:
        array = numpy_helper.to_array(tensor)
        is_scalar = array.size == 1 and array.dtype != object
        if not is_scalar and not (array.dtype == np.int64 and array.size <= _MOST_KEPT_INTEGERS):
            array = self._random_like(array)
        return numpy_helper.from_array(array, name)

    def _random_like(self, array: Array) -> Array:
        if not array.size:
            return array
        if array.dtype.kind in "OSU":
            numbers = self._rng.integers(0, 100, array.size)
            return np.array([f"text {number}" for number in numbers], object).reshape(array.shape)
        if array.dtype.kind == "b":
            return np.asarray(self._rng.random(array.shape) < 0.5)
        if array.dtype.kind in "iu":
            # An index has to stay inside its table.
            return np.asarray(self._rng.integers(array.min(), array.max(), array.shape, array.dtype, endpoint=True))
        # A variance or a scale has to stay positive.
        low = 0.1 if array.min() >= 0 else -1
        return np.asarray(self._rng.uniform(low, 1, array.shape)).astype(array.dtype)
