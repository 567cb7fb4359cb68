"""Builds the programs of programs/, and searches them as `ortstress exec` does, but in this process."""

import contextlib
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ortstress.engine.command.prepare import prepare_command
from ortstress.engine.command.runner import CommandRunner, Crew
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.command import CommandPlan
from ortstress.scenario.command import variant_for
from ortstress.search.hunt import Reproducer
from ortstress.workers.drivers.c_table import wheel_library

SOURCES = Path(__file__).with_name("programs")


def write_model(folder):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 16]) for name in "xy")
    weights = numpy_helper.from_array(2 * np.eye(16, dtype=np.float32), "weights")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "weights"], ["y"])], "double", [x], [y], [weights])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )


def compile_with_ort(folder, name, *arguments):
    """The wheel's library lacks the name that a linked program asks for, so the folder gets a link to it."""
    library = folder / "libonnxruntime.so.1"
    if not library.exists():
        library.symlink_to(wheel_library())
    command = ["g++", "-std=c++17", "-O1", "-pthread", f"-I{SOURCES}", *arguments, library, f"-Wl,-rpath,{folder}"]
    subprocess.run([*command, "-o", folder / name], check=True)


def build_programs(folder):
    """As ./programs, in a folder that has its model too."""
    write_model(folder)
    # One translation unit, since the C++ headers take most of the time.
    whole = folder / "programs.cc"
    whole.write_text("".join(f'#include "{name}.cc"\n' for name in ("races", "uses", "correct")))
    compile_with_ort(folder, "programs", "-g1", whole)
    return folder


@dataclass
class Prepared:
    runner: CommandRunner
    subject: Subject
    notes: list[str]

    def search(self, trials=50) -> list[Outcome]:
        """Up to the first failure."""
        outcomes = []
        Reproducer(self.runner, lambda symptom: True, outcomes.append).search([self.subject], None, 600, trials=trials)
        return outcomes


@contextlib.contextmanager
def prepared(folder, scratch, *words):
    notes = []
    with Crew().new_runner("", scratch, threading.Event(), notes.append) as runner:
        subject = prepare_command(runner, variant_for(words), CommandPlan(words, str(folder)), notes.append)
        yield Prepared(runner, subject, notes)
