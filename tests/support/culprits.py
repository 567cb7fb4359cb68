"""Models with one faulty node among many that are sound."""

import numpy as np
from onnx import helper, numpy_helper

from support.models import save_model, tensor


def _chain(first, last):
    return [
        helper.make_node(("Neg", "Sin")[n % 2], [f"v{n}"], [f"v{n + 1}"], f"secret_{n}") for n in range(first, last)
    ]


def planted_at(path, op, index, length):
    """An operator of support/planted.c."""
    node = helper.make_node(op, [f"v{index}"], [f"v{index + 1}"], "secret_culprit", domain="planted")
    nodes = [*_chain(0, index), node, *_chain(index + 1, length)]
    return save_model(path, nodes, [tensor("v0", [1])], [tensor(f"v{length}", [1])])


def drifting_at(path, index, length):
    """In training mode, BatchNormalization writes over its own weights, so each run changes the next."""
    names = ["secret_scale", "secret_bias", "secret_mean", "secret_variance"]
    weights = [numpy_helper.from_array(np.full(4, 0.25 * (1 + n), np.float32), name) for n, name in enumerate(names)]
    outputs = ["normal", "mean", "variance"]
    nodes = [
        *_chain(0, index),
        helper.make_node("BatchNormalization", [f"v{index}", *names], outputs, "secret_culprit", training_mode=1),
        helper.make_node("Add", ["normal", "mean"], [f"v{index + 1}"], "secret_reader"),
        *_chain(index + 1, length),
    ]
    return save_model(path, nodes, [tensor("v0", [2, 4, 4])], [tensor(f"v{length}", [2, 4, 4])], weights)
