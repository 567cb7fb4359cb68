"""What `ortstress wrap` costs a program: with nobody attached, and at the two ends of a detailed window."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import ORTSTRESS, builtin, header, minilm, ort, row, with_interval

from ortstress import ProfiledSession
from ortstress.live.client import Attachment
from ortstress.profiling.twins import return_free_memory

# Runs without a break. For each line that it reads, it reports on the time since the line before.
SERVER = """
import json, select, sys, time
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options)
feed = {
    each.name: np.ones((1, 16), np.int64 if "int64" in each.type else np.float32) for each in session.get_inputs()
}
while True:
    runs, longest, cpu, before = 0, 0, time.process_time(), time.perf_counter()
    while not select.select([sys.stdin], [], [], 0)[0]:
        for _ in range(int(sys.argv[2])):
            session.run(None, feed)
        runs += int(sys.argv[2])
        longest, before = max(longest, time.perf_counter() - before), time.perf_counter()
    if not sys.stdin.readline():
        break
    longest = max(longest, time.perf_counter() - before)
    print(json.dumps({"runs": runs, "cpu": time.process_time() - cpu, "longest": longest}), flush=True)
"""
ROUNDS, SECONDS = 6, 1.5


def serve(model, wrapped, batch=1, python=sys.executable):
    command = [python, "-c", SERVER, str(model), str(batch)]
    if wrapped:
        command = [*ORTSTRESS, "wrap", "--", *command]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def reading(server):
    server.stdin.write("\n")
    return json.loads(server.stdout.readline())


def microseconds_per_run(model, batch):
    """Of CPU time, plain and wrapped. Both share one core at the same time, so that they meet the same noise."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    servers = {wrapped: serve(model, wrapped, batch) for wrapped in random.sample([False, True], 2)}
    os.sched_setaffinity(0, cores)
    for pause in (0.2, SECONDS):
        for server in servers.values():
            reading(server)
        time.sleep(pause)
    readings = {wrapped: reading(server) for wrapped, server in servers.items()}
    for server in servers.values():
        server.communicate()
    return [1e6 * readings[wrapped]["cpu"] / readings[wrapped]["runs"] for wrapped in (False, True)]


def idle_cost(name, model, batch, target=""):
    pairs = [microseconds_per_run(model, batch) for _ in range(ROUNDS)]
    plain, wrapped = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = with_interval([plain / wrapped for plain, wrapped in pairs], 3)
    row(f"{name}: speed under wrap, over plain ORT", ratio, target, f"{wrapped:,.1f} µs against {plain:,.1f} µs")


def window_cost(model, python):
    """A window at the default bound, which is its worst case."""
    events = []
    with serve(model, wrapped=True, python=python) as server:
        reading(server)
        time.sleep(1)
        usual, process = reading(server), psutil.Process(server.pid)
        megabytes = [process.memory_info().rss / 1e6]
        with Attachment(server.pid, events.append) as attachment:
            attachment.ask("open_window", detail="detailed")
            opening = reading(server)
            megabytes.append(process.memory_info().rss / 1e6)
            while not events:
                attachment.follow(0.05)
                megabytes[1] = max(megabytes[1], process.memory_info().rss / 1e6)
            runs = attachment.ask("close_window")["runs"]
            ending = reading(server)
        megabytes.append(process.memory_info().rss / 1e6)
    for name, part in (("opens", opening), ("ends", ending)):
        detail = f"{1000 * part['longest']:,.0f} ms against {1000 * usual['longest']:,.0f} ms; {runs} runs traced"
        row(
            f"MiniLM: longest request as a window {name}, over usual",
            f"{part['longest'] / usual['longest']:.1f}",
            "",
            detail,
        )
    detail = "{:,.0f} MB before, {:,.0f} MB at most, {:,.0f} MB after".format(*megabytes)
    row("MiniLM: memory after a window, over before", f"{megabytes[2] / megabytes[0]:.2f}", "", detail)


def profiled_session_memory(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session, megabytes = ProfiledSession(model, options), []
    feed = {each.name: np.ones((1, 16), np.int64) for each in session.get_inputs()}
    with tempfile.TemporaryDirectory() as folder:
        for windows in (0, 5):
            for _ in range(windows):
                session.start_profiling(f"{folder}/trace")
                for _ in range(20):
                    session.run(None, feed)
                session.end_profiling()
            session.run(None, feed)
            if not windows:
                return_free_memory()  # or what loading left behind would flatter the ratio
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    detail = "{:,.0f} MB before, {:,.0f} MB after".format(*megabytes)
    row("MiniLM: memory after five windows of a ProfiledSession", f"{megabytes[1] / megabytes[0]:.2f}", "", detail)


def wrap_cost():
    idle_cost("MiniLM", minilm(), 1, "0.98")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.onnx").write_bytes(builtin("tiny"))
        idle_cost("Three nodes", f"{folder}/tiny.onnx", 200)
    window_cost(minilm(), sys.executable)
    profiled_session_memory(minilm())


if __name__ == "__main__":
    header()
    if sys.argv[1:]:  # another interpreter, for the pauses of its ORT
        window_cost(minilm(), sys.argv[1])
    else:
        wrap_cost()
