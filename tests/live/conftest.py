import ast
import contextlib
import os
import signal
import subprocess
import sys
import tempfile

import pytest
from support.lab import COMMAND

from ortstress.live.client import Attachment
from ortstress.scenario.builtin import build_model

# Does what it is told, a line at a time, so that a test decides the order of everything.
OBEDIENT = """
import ast, os, sys, threading
import numpy as np
import onnxruntime as ort

def load(model="mlp.onnx", **settings):
    options = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 2, **settings}.items():
        setattr(options, name, value)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

def run(times=1, value=1):
    return [session.run(None, {"x": np.full((1, 16), value, np.float32)})[0].tolist() for _ in range(times)][-1]

for line in sys.stdin:
    answer = None
    try:
        exec(ast.literal_eval(line))
    except Exception as error:
        answer = f"{type(error).__name__}: {error}"
    print(repr(answer), flush=True)
"""


class Program:
    def __init__(self, process, exits):
        self.process, self.pid, self.events, self._exits = process, process.pid, [], exits

    def do(self, code):
        self.process.stdin.write(f"{code!r}\n")
        self.process.stdin.flush()
        return ast.literal_eval(self.process.stdout.readline())

    def ask(self, expression):
        return self.do(f"answer = {expression}")

    def attach(self, pid=None):
        return self._exits.enter_context(Attachment(pid or self.pid, self.events.append))

    def await_event(self, attachment, name):
        while not (found := [event for event in self.events if event["event"] == name]):
            attachment.follow(0.05)
        return found[0]


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    """Not under tmp_path, which can be too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("ORTSTRESS_SOCKETS", f"{folder}/sockets")
        yield f"{folder}/sockets"


@pytest.fixture
def start(tmp_path):
    """Starts a command in a folder that has mlp.onnx, and kills its whole family afterwards."""
    (tmp_path / "mlp.onnx").write_bytes(build_model("mlp").SerializeToString())
    with contextlib.ExitStack() as exits:

        def kill(process):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def started(*command, wrapped=True, **more):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            whole = [*COMMAND, "wrap", "--", *command] if wrapped else command
            process = subprocess.Popen(whole, cwd=tmp_path, text=True, start_new_session=True, **pipes, **more)
            exits.enter_context(process)
            exits.callback(kill, process)
            return Program(process, exits)

        yield started


@pytest.fixture
def obedient(start):
    return lambda python=sys.executable, **more: start(python, "-c", OBEDIENT, **more)


@pytest.fixture
def program(obedient):
    """Wrapped, with a session that has run once."""
    program = obedient()
    assert program.do("session = load(); run()") is None
    return program
