"""What live diagnostics cost a load, as its speed over that of a run with no attach socket."""

import contextlib
import json
import os
import pty
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil
from common import ORTSTRESS, header, report_of, row, scenario, start, with_interval

SECONDS, SETTLING_SECONDS = 4, 2
# A model on which ORT, not the GIL, sets the pace: a GIL-bound loop varies too much to show 2%.
LOAD = {"duration": SETTLING_SECONDS + SECONDS + 2}
DATA = scenario({"caller": {"steps": ["run"]}}, "builtin:conv", session={"dims": {"batch": 8}}, load=LOAD)
VISITS = {
    "nobody listening": None,
    "a verbose sink": ["--level=verbose", "--json"],
    "the same lines on a terminal": ["--level=verbose"],
    "a basic window": ["--window=basic", "--for=1m"],
    "a detailed window": ["--window=detailed", "--for=1m"],
}


def await_load(out):
    """Returns the time at which the load began."""
    log = out / "log.jsonl"
    while True:
        for line in log.read_text().splitlines() if log.exists() else ():
            if "load_started" in line:
                return datetime.fromisoformat(json.loads(line)["timestamp"]).timestamp()
        time.sleep(0.02)


def visit(out, options):
    if "--json" in options or "--level=verbose" not in options:
        subprocess.run([*ORTSTRESS, "attach", out, *options], stdout=subprocess.DEVNULL, check=True)
        return
    screen, terminal = pty.openpty()
    with subprocess.Popen([*ORTSTRESS, "attach", out, *options], stdout=terminal), contextlib.suppress(OSError):
        os.close(terminal)
        while os.read(screen, 1 << 16):
            pass
    os.close(screen)


def cpu_nanoseconds(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    tasks = [task for member in family for task in Path(f"/proc/{member.pid}/task").iterdir()]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def speed_with(options):
    """Runs per CPU second, supervisor included, with the socket and its visitor over without.

    Both loads share one core at the same time, so that they meet the same noise. One after the
    other, a virtual machine's drift hides a difference of 2%. The visitor has the other cores.
    """
    cores = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as on, tempfile.TemporaryDirectory() as off, ThreadPoolExecutor() as pool:
        os.sched_setaffinity(0, [min(cores)])
        order = random.sample([(on, "on"), (off, "off")], 2)
        loads = {folder: start(DATA, folder, env=os.environ | {"ORTSTRESS_ATTACH": attach}) for folder, attach in order}
        os.sched_setaffinity(0, cores - {min(cores)} or cores)
        began = {folder: await_load(Path(folder) / "out") for folder in loads}
        visitor = options and pool.submit(visit, Path(on) / "out", options)
        readings = []
        for pause in (SETTLING_SECONDS, SECONDS):
            time.sleep(pause)
            readings.append((time.time(), {folder: cpu_nanoseconds(process) for folder, process in loads.items()}))
        rates = {}
        for folder, process in loads.items():
            samples = report_of(process, folder)["loads"][0]["samples"]
            times = [0, *(sample["seconds"] for sample in samples)]
            runs = np.cumsum([0, *(np.diff(times) * [sample["runs_per_second"] for sample in samples])])
            first, last = np.interp([moment - began[folder] for moment, _ in readings], times, runs)
            rates[folder] = (last - first) / (readings[1][1][folder] - readings[0][1][folder])
        if visitor:
            visitor.result()
    os.sched_setaffinity(0, cores)
    return rates[on] / rates[off]


def diagnostics_cost(rounds=6):
    for name, options in VISITS.items():
        ratios = [speed_with(options) for _ in range(rounds)]
        row(f"Load with {name}, over diagnostics off", with_interval(ratios, 3), "" if options else "0.98")


if __name__ == "__main__":
    header()
    diagnostics_cost()
