"""The built-in models, as `builtin:NAME` names them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

FLOAT, HALF, INT64, BOOL = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64, TensorProto.BOOL
_WIDTH = 16
_ROWS = ("batch", _WIDTH)


def _tensor(name: str, shape: Sequence[int | str], kind: int = FLOAT) -> Any:
    return helper.make_tensor_value_info(name, kind, shape)


def _node(op: str, inputs: str, outputs: str, **attributes: Any) -> NodeProto:
    name = attributes.pop("name", f"{op.lower()}_{outputs.split()[-1]}")
    return helper.make_node(op, inputs.split(), outputs.split(), name=name, **attributes)


def _weights(name: str, *shape: int, dtype: Any = np.float32) -> TensorProto:
    # A formula, not a random generator, so that the model is the same under every numpy.
    phases = np.arange(1, np.prod(shape) + 1) ** 2 * 0.7 + sum(name.encode())
    return numpy_helper.from_array((np.round(np.sin(phases), 3) / 3).reshape(shape).astype(dtype), name)


def _constant(name: str, value: Any, dtype: Any) -> TensorProto:
    return numpy_helper.from_array(np.array(value, dtype), name)


def _graph(nodes: list[NodeProto], inputs: list[Any], outputs: list[Any], *weights: TensorProto) -> GraphProto:
    return helper.make_graph(nodes, f"to_{outputs[-1].name}", inputs, outputs, list(weights))


def _rows_to_rows(nodes: list[NodeProto], *weights: TensorProto) -> GraphProto:
    return _graph(nodes, [_tensor("x", _ROWS)], [_tensor("y", _ROWS)], *weights)


def _mlp() -> GraphProto:
    nodes = [
        _node("MatMul", "x w0", "a"),
        _node("Tanh", "a", "b"),
        _node("MatMul", "b w1", "c"),
        _node("Tanh", "c", "y"),
    ]
    return _rows_to_rows(nodes, _weights("w0", _WIDTH, _WIDTH), _weights("w1", _WIDTH, _WIDTH))


def _tiny() -> GraphProto:
    nodes = [_node("MatMul", "x w", "a"), _node("Tanh", "a", "b"), _node("Add", "b x", "y")]
    return _rows_to_rows(nodes, _weights("w", _WIDTH, _WIDTH))


def _conv() -> GraphProto:
    nodes = [
        _node("Conv", "x k0", "a", pads=[1] * 4),
        _node("Relu", "a", "b"),
        _node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        _node("Conv", "c k1", "d"),
        _node("GlobalAveragePool", "d", "e"),
        _node("Flatten", "e", "y"),
    ]
    weights = _weights("k0", 4, 3, 3, 3), _weights("k1", 8, 4, 3, 3)
    return _graph(nodes, [_tensor("x", ["batch", 3, 12, 12])], [_tensor("y", ["batch", 8])], *weights)


def _branching() -> GraphProto:
    nodes = [
        _node("MatMul", "x left", "a"),
        _node("Sigmoid", "a", "b"),
        _node("MatMul", "x right", "c"),
        _node("Tanh", "c", "d"),
        _node("Abs", "x", "e"),
        _node("Sum", "b d e", "y"),
    ]
    return _rows_to_rows(nodes, _weights("left", _WIDTH, _WIDTH), _weights("right", _WIDTH, _WIDTH))


def _control_flow() -> GraphProto:
    positive = _graph([_node("Tanh", "x", "p")], [], [_tensor("p", _ROWS)])
    negative = _graph([_node("Neg", "x", "m"), _node("Sigmoid", "m", "n")], [], [_tensor("n", _ROWS)])
    body = _graph(
        [_node("Identity", "go", "again"), _node("Add", "state x", "next")],
        [_tensor("turn", [], INT64), _tensor("go", [], BOOL), _tensor("state", _ROWS)],
        [_tensor("again", [], BOOL), _tensor("next", _ROWS)],
    )
    nodes = [
        _node("ReduceSum", "x", "total", keepdims=0),
        _node("Greater", "total zero", "is_positive"),
        _node("If", "is_positive", "chosen", then_branch=positive, else_branch=negative),
        _node("Loop", "turns yes chosen", "y", body=body),
    ]
    constants = (
        _constant("zero", 0, np.float32),
        _constant("turns", 2, np.int64),
        _constant("yes", True, bool),
    )
    return _rows_to_rows(nodes, *constants)


def _matmul() -> GraphProto:
    rows = ("batch", 384)
    return _graph([_node("MatMul", "x w", "y")], [_tensor("x", rows)], [_tensor("y", rows)], _weights("w", 384, 384))


def _chain() -> GraphProto:
    names = ["x", *(f"v{number}" for number in range(499)), "y"]
    return _rows_to_rows([_node("Sin", names[n], names[n + 1]) for n in range(500)])


def _quoted_name() -> GraphProto:
    return _rows_to_rows([_node("Tanh", "x", "y", name='layer "one"')])


def _scatter_add() -> GraphProto:
    inputs = [_tensor("indices", ["updates", 1], INT64), _tensor("values", ["updates"])]
    node = _node("ScatterND", "zeros indices values", "y", reduction="add")
    return _graph([node], inputs, [_tensor("y", [4])], _constant("zeros", [0] * 4, np.float32))


def _skip_layer_norm() -> GraphProto:
    shape = [1, 64, 256]
    node = _node("SkipLayerNormalization", "x skip gamma beta", "y", domain="com.microsoft")
    inputs = [_tensor(name, shape if name in ("x", "skip") else shape[-1:], HALF) for name in node.input]
    return _graph([node], inputs, [_tensor("y", shape, HALF)])


def _batch_norm() -> GraphProto:
    node = _node("BatchNormalization", "x scale bias mean variance", "y new_mean new_variance", training_mode=1)
    values = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
    weights = [_constant(name, [value] * 4, np.float32) for name, value in values.items()]
    return _graph([node], [_tensor("x", [2, 4, 3])], [_tensor("y", [2, 4, 3])], *weights)


def _reverse_sequence() -> GraphProto:
    node = _node("ReverseSequence", "x lengths", "y", batch_axis=0, time_axis=1)
    return _graph([node], [_tensor("x", [4, 4])], [_tensor("y", [4, 4])], _constant("lengths", [0, 2, 3, 4], np.int64))


def _sequence_erase() -> GraphProto:
    x, y = (helper.make_tensor_sequence_value_info(name, FLOAT, [_WIDTH]) for name in "xy")
    return _graph([_node("SequenceErase", "x", "y")], [x], [y])


def _matmul_nbits() -> GraphProto:
    sizes = {"K": 64, "N": 16, "bits": 4, "block_size": 32, "accuracy_level": 4}
    node = _node("MatMulNBits", "x packed scales", "y", domain="com.microsoft", **sizes)
    packed = _tensor("packed", [16, 2, 16], TensorProto.UINT8)
    inputs = [_tensor("x", [4, 64], HALF), packed, _tensor("scales", [32], HALF)]
    return _graph([node], inputs, [_tensor("y", [4, 16], HALF)])


def _strings() -> GraphProto:
    text = [_tensor(name, ["batch"], TensorProto.STRING) for name in "xy"]
    return _graph([_node("Identity", "x", "y")], text[:1], text[1:])


MODELS: dict[str, Callable[[], GraphProto]] = {
    "mlp": _mlp,
    "conv": _conv,
    "branching": _branching,
    "control_flow": _control_flow,
    "tiny": _tiny,
    "identity": lambda: _rows_to_rows([_node("Identity", "x", "y")]),
    "matmul": _matmul,
    "chain": _chain,
    "quoted_name": _quoted_name,
    "scatter_add": _scatter_add,
    "skip_layer_norm": _skip_layer_norm,
    "batch_norm": _batch_norm,
    "reverse_sequence": _reverse_sequence,
    "sequence_erase": _sequence_erase,
    "matmul_nbits": _matmul_nbits,
    "strings": _strings,
}


def build_model(name: str) -> ModelProto:
    # The newest versions that ORT 1.16 loads everywhere.
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(MODELS[name](), opset_imports=opsets, ir_version=8)
