"""`ortstress attach`, on real servers."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from support.lab import COMMAND, trials
from support.models import save_model, tensor

from ortstress.live.addresses import known_pids

pytestmark = pytest.mark.slow

SERVER = """
import os
import numpy as np
import onnxruntime as ort
from fastapi import FastAPI

app = FastAPI()
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession("mlp.onnx", options)

@app.get("/{number}")
def predict(number: int):
    return session.run(None, {"x": np.full((1, 16), number / 100, np.float32)})[0].tolist()
"""
SERVERS = {
    "spawned": lambda fd: ["uvicorn", "app:app", f"--fd={fd}", "--workers=2", "--log-level=error"],
    "forked": lambda fd: [
        *("gunicorn", "app:app", f"--bind=fd://{fd}", "--workers=2", "--log-level=error", "--preload"),
        *("--worker-class=uvicorn.workers.UvicornWorker", "--no-control-socket"),
    ],
}


def messages(result, event):
    assert result.status == 0, result.text
    return [message for line in result.text.splitlines() if (message := json.loads(line))["event"] == event]


def send_traffic(port, model, flowing, stop):
    """Returns how many requests were answered. Each has its own connection, so both workers get some."""
    session, count = ort.InferenceSession(model), 0
    while not stop.is_set():
        number, count = count % 100, count + 1
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", f"/{number}")
        answer = json.load(connection.getresponse())
        connection.close()
        expected = session.run(None, {"x": np.full((1, 16), number / 100, np.float32)})[0]
        np.testing.assert_allclose(answer, expected, rtol=1e-5)
        flowing.set()
    return count


@pytest.mark.parametrize(("workers", "reachable"), [("spawned", 2), ("forked", 3)])
def test_an_unchanged_server_is_profiled_and_recorded_under_traffic(start, cli, tmp_path, workers, reachable):
    (tmp_path / "app.py").write_text(SERVER)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        server = start(sys.executable, "-m", *SERVERS[workers](fd), pass_fds=[fd])
    while len(known_pids()) < reachable:
        assert server.process.poll() is None, server.process.stderr.read()
        time.sleep(0.05)
    flowing, stop = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        traffic = [pool.submit(send_traffic, port, tmp_path / "mlp.onnx", flowing, stop) for _ in range(2)]
        try:
            assert flowing.wait(60)
            listed = cli("attach", "--json")
            options = ["--state", "--window=detailed", "--max-events=300", "--record=6", "--out=taken", "--json"]
            result = cli("attach", server.pid, *options)
        finally:
            stop.set()
    assert [each["sessions"] for each in messages(listed, "target")] == [["mlp"]] * reachable
    states = [state for each in messages(result, "state") for state in each["sessions"]]
    assert [state["options"]["intra_op_num_threads"] for state in states] == [1] * reachable
    windows = messages(result, "window_closed")
    traces = [trace for window in windows for trace in window["traces"]]
    assert 0 < sum(window["runs"] for window in windows) == sum(trace["runs"] for trace in traces)
    assert sum(window["runs"] for window in windows) <= sum(each.result() for each in traffic)
    for trace in traces:
        names = [event["name"] for event in json.loads((tmp_path / trace["path"]).read_text())]
        assert trace["complete"] and names.count("tanh_y_kernel_time") == names.count("model_run") == trace["runs"]
    (saved,) = messages(result, "recording_saved")
    assert saved["requests"] == {"mlp": 6}
    server.process.terminate()
    assert server.process.communicate()[0] == ""
    (tmp_path / "mlp.onnx").unlink()
    if workers == "spawned":
        stressed = cli("run", saved["scenario"], *trials(5))
        assert stressed.status == 0 and stressed.report["runs"], stressed.text


def attach_while(program, tmp_path, code, *options):
    """Does `code` once the recording has begun."""
    command = [*COMMAND, "attach", str(program.pid), *options, "--json"]
    attach = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert json.loads(attach.stdout.readline())["event"] == "recording_started"
    assert program.do(code) is None
    return attach


def test_a_recording_keeps_each_request_as_it_was_sent(program, tmp_path):
    inputs = [tensor("file", ["n"], TensorProto.STRING), tensor("a/b:0", ["n"], TensorProto.INT32)]
    nodes = [helper.make_node("Identity", [each.name], [f"{each.name}!"]) for each in inputs]
    outputs = [tensor(f"{each.name}!", ["n"], each.type.tensor_type.elem_type) for each in inputs]
    save_model(tmp_path / "odd [1].onnx", nodes, inputs, outputs)
    program.do("odd = load('odd [1].onnx'); words = np.array(['één'], object)")
    code = "for n in range(3): words[0] += '!'; odd.run(None, {'file': words, 'a/b:0': [n]})"
    attach = attach_while(program, tmp_path, code, "--record=2", "--out=taken")
    assert json.loads(attach.communicate()[0].splitlines()[-1])["requests"] == {"odd-1": 2}
    saved = [dict(np.load(path)) for path in sorted(Path(tmp_path, "taken/odd-1/requests").iterdir())]
    assert [(each["file"].tolist(), each["a/b:0"].tolist()) for each in saved] == [(["één!"], [0]), (["één!!"], [1])]
    assert saved[0]["a/b:0"].dtype == np.int32


def test_ctrl_c_saves_what_was_recorded_so_far(program, tmp_path):
    attach = attach_while(program, tmp_path, "run(2)", "--record=50")
    assert json.loads(attach.stdout.readline())["event"] == "recorded"
    attach.send_signal(signal.SIGINT)
    saved = json.loads(attach.stdout.read().splitlines()[-1])
    assert attach.communicate()[1] == "" and attach.returncode == 0
    assert saved["requests"] == {"mlp": 2} and (tmp_path / saved["scenario"]).exists()


def test_a_killed_program_leaves_the_list(program, cli, sockets):
    assert f"{program.pid}" in cli("attach", "--json").text
    program.process.kill()
    program.process.wait()
    assert cli("attach", "--json").text == "" and list(Path(sockets).iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["99999999"], 2, "there is no process 99999999"),
        (["--state"], 2, "give a process id"),
        (["99999999", "--record=0"], 2, "--record must be from 1"),
        (["99999999", "--out=x"], 2, "Add --window detailed"),
    ],
)
def test_misuse_is_named(cli, arguments, status, words):
    result = cli("attach", *arguments)
    assert result.status == status and words in result.text


def test_a_process_that_is_not_wrapped_is_named(cli, start):
    result = cli("attach", start("cat", wrapped=False).pid)
    assert result.status == 3 and "ortstress wrap --" in result.text
