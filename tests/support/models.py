"""Small models for tests."""

import onnx
from onnx import TensorProto, helper


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save_model(path, nodes, inputs, outputs, weights=(), opset=17, ir_version=8, functions=(), **saving):
    domains = {"": opset, "planted": 1, "ai.onnx.ml": 3}
    model = helper.make_model(
        helper.make_graph(nodes, "test", inputs, outputs, list(weights)),
        opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
        ir_version=ir_version,
        functions=functions,
    )
    onnx.save_model(model, str(path), **saving)
    return str(path)


def one_node(path, op, name="node", shape=(4,), domain=None, **attributes):
    node = helper.make_node(op, ["x"], ["y"], name=name, domain=domain, **attributes)
    return save_model(path, [node], [tensor("x", shape)], [tensor("y", shape)])
