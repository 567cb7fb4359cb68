"""What the tests of graph lanes share."""

import os

import pytest
from onnx import helper

from support.cuda_double import build_double
from support.environments import environment_with
from support.lab import scenario
from support.models import save_model, tensor

REPLAYS = ["replay"] * 6
EXACT = {"rtol": 0, "atol": 0}
large_download = pytest.mark.skipif(
    not os.environ.get("ORTSTRESS_TEST_ALL"), reason="downloads the CUDA wheels: set ORTSTRESS_TEST_ALL=1"
)


def lanes(provider, *others, count=4, steps=REPLAYS, **session):
    return scenario(*[steps] * count, *others, provider=provider, tolerance=EXACT, **{"guard": "drain", **session})


def build_in(folder):
    """The option and the environment with which a command runs on the CUDA double."""
    home = environment_with("cuda-double", ["onnxruntime-gpu>=1.28"])
    return f"--python={home}", build_double(home, folder)


def with_empty_output(folder, op):
    nodes = [helper.make_node(op, ["x"], ["y"]), helper.make_node(op, ["none"], ["empty"])]
    inputs, outputs = [tensor("x", [4]), tensor("none", [0, 4])], [tensor("y", [4]), tensor("empty", [0, 4])]
    return save_model(folder / "empty.onnx", nodes, inputs, outputs)
