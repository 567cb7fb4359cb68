"""Builds a C library of custom operators from this folder, and its corrected twin."""

import subprocess
from pathlib import Path

from support.models import one_node


def build_operators(source, folder):
    """Returns a function that gives the session keys for a model with one of its operators."""
    for name, flags in (("faulty", []), ("fixed", ["-DFIXED"])):
        compiler = ["cc", "-std=gnu11", "-O1", "-fno-builtin", "-shared", "-fPIC", "-pthread", *flags]
        subprocess.run([*compiler, Path(__file__).with_name(source), "-o", folder / f"{name}.so"], check=True)

    def session(op, fixed=False):
        model = one_node(folder / f"{op}.onnx", op, shape=[1], domain="planted")
        return {"model": model, "custom_ops": [str(folder / f"{'fixed' if fixed else 'faulty'}.so")]}

    return session
