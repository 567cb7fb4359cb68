"""What `wrap --lttng` costs a program while no tracing session is started, and while one takes each run.

It needs LTTng, and starts a session daemon of its own. Two processes with the same code differ in speed by more than
1%, as their memory happens to lie, so each round has new ones. They share one core at the same time, to meet the
same noise, and are compared by CPU time, which counts LTTng's threads and ours.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ORTSTRESS, builtin, header, minilm, row, with_interval
from wrap_cost import SERVER, reading

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.lttng import running_daemon

PREFIXES = {"plain": [], "wrap": [*ORTSTRESS, "wrap", "--"], "lttng": [*ORTSTRESS, "wrap", "--lttng", "--"]}
SECONDS = 3


def microseconds_per_run(model, batch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    servers = {
        name: subprocess.Popen([*PREFIXES[name], sys.executable, "-c", SERVER, str(model), str(batch)], **pipes)
        for name in random.sample(list(PREFIXES), len(PREFIXES))
    }
    for server in servers.values():
        reading(server)
        os.sched_setaffinity(server.pid, [min(os.sched_getaffinity(0))])
    for pause in (0.2, SECONDS):
        readings_of(servers)
        time.sleep(pause)
    readings = readings_of(servers)
    for server in servers.values():
        server.communicate()
    return {name: 1e6 * each["cpu"] / each["runs"] for name, each in readings.items()}


def readings_of(servers):
    return {name: reading(server) for name, server in servers.items()}


def compare(what, model, batch, rounds, target=""):
    times = [microseconds_per_run(model, batch) for _ in range(rounds)]
    medians = {name: statistics.median(each[name] for each in times) for name in PREFIXES}
    for baseline, words in (("plain", "plain ORT"), ("wrap", "`wrap` alone")):
        ratio = with_interval([each["lttng"] / each[baseline] for each in times], 3)
        detail = f"{medians['lttng']:,.1f} µs against {medians[baseline]:,.1f} µs; {rounds} rounds"
        row(f"{what}: CPU time of a run, over {words}", ratio, target, detail)


if __name__ == "__main__":
    header()
    with running_daemon() as daemon, tempfile.TemporaryDirectory() as folder:
        os.environ["LTTNG_HOME"] = str(daemon.home)
        tiny = Path(folder, "tiny.onnx")
        tiny.write_bytes(builtin("tiny"))
        compare("MiniLM, no tracing session", minilm(), 1, 30, "under 1.01")
        compare("Three nodes, no tracing session", tiny, 200, 6)
        daemon.trace("ortstress:run")
        compare("Three nodes, each run traced", tiny, 200, 6)
