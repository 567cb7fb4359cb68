"""Builds plugin.c, and a model of which it takes one node."""

import subprocess
from pathlib import Path

import onnx
from onnx import parser

_MODEL = """<ir_version: 8, opset_import: ["": 17]> g (float[batch, 16] x) => (float[batch, 16] y) {
    a = Tanh(x)
    b = Neg(a)
    y = Exp(b)
}"""


def build_plugin(folder, *defines, name="libplanted.so"):
    """Returns a scenario's session keys."""
    folder.mkdir(exist_ok=True)
    command = ["cc", "-std=gnu17", "-O1", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN", *(f"-D{each}" for each in defines)]
    subprocess.run([*command, Path(__file__).with_name("plugin.c"), "-o", folder / name, "-ldl"], check=True)
    onnx.save(parser.parse_model(_MODEL), folder / "model.onnx")
    return {"model": str(folder / "model.onnx"), "provider": str(folder / name)}
