"""The wall time of a whole `ortstress.race` on a small class: inside a pytest run, and from a cold script.

Inside a pytest run the baseline is frontrun's `explore` on the same class. From a cold script it is a process that
imports ORT and pytest.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import header, row

REPEATS = 7
COUNTERS = """
import threading

class Racy:
    def __init__(self):
        self.value = 0

    def add(self):
        value = self.value
        self.value = value + 1

class Locked(Racy):
    def __init__(self):
        self.value, self.lock = 0, threading.Lock()

    def add(self):
        with self.lock:
            value = self.value
            self.value = value + 1

def add(counter):
    counter.add()

def is_two(counter):
    return counter.value == 2

def with_ortstress(kind):
    import ortstress
    try:
        return ortstress.race(kind, add, add, check=is_two).complete
    except AssertionError:
        return False

def with_frontrun(kind):
    import frontrun
    return frontrun.explore(kind, [add, add], is_two, strategy="dpor").property_holds
"""
TESTS = """
import json, time
import counters

def test_times():
    times = {{"Racy": [], "Locked": []}}
    for _ in range({repeats} + 1):
        for name, own in times.items():
            began = time.monotonic()
            assert counters.with_{tool}(getattr(counters, name)) == (name == "Locked")
            own.append(time.monotonic() - began)
    with open("times.json", "w") as file:
        json.dump({{name: own[1:] for name, own in times.items()}}, file)
"""


def in_pytest(folder, tool):
    (folder / "test_times.py").write_text(TESTS.format(tool=tool, repeats=REPEATS))
    launcher = [str(Path(sys.executable).with_name("frontrun"))] if tool == "frontrun" else []
    subprocess.run([*launcher, sys.executable, "-m", "pytest", "-q"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return {name: statistics.median(own) for name, own in json.loads((folder / "times.json").read_text()).items()}


def cold(folder, source):
    (folder / "script.py").write_text(source)
    began = time.monotonic()
    subprocess.run([sys.executable, "script.py"], cwd=folder, check=True)
    return time.monotonic() - began


def main():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    header()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "counters.py").write_text(COUNTERS)
        ours, theirs = in_pytest(folder, "ortstress"), in_pytest(folder, "frontrun")
        for name, verb, target in (("Racy", "fails", "5"), ("Locked", "passes completely", "10")):
            detail = f"{1000 * ours[name]:.0f} ms against {1000 * theirs[name]:.0f} ms"
            row(f"A race that {verb}, in pytest, over frontrun", f"{ours[name] / theirs[name]:.1f}", target, detail)
            script = f"import counters\ncounters.with_ortstress(counters.{name})"
            pairs = [(cold(folder, script), cold(folder, "import onnxruntime, pytest")) for _ in range(REPEATS)]
            own, imports = map(statistics.median, zip(*pairs, strict=True))
            detail = f"{own:.2f} s against {imports:.2f} s"
            row(f"A race that {verb}, cold, over importing ORT and pytest", f"{own / imports:.1f}", "3", detail)


if __name__ == "__main__":
    main()
