"""The wall time of a whole `ortstress.race` on small classes: inside a pytest run, and from a cold script.

Inside a pytest run the baseline is frontrun's `explore` on the same class. From a cold script it is a process that
imports ORT and pytest.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import header, row
from small_classes import CLASSES

ROUNDS, REPEATS = 3, 3
TESTS = """
import json, time
import small_classes

def test_times():
    times = []
    for repeat in range({repeats} + 1):
        for kind in small_classes.CLASSES:
            for is_locked in (False, True):
                began = time.monotonic()
                assert small_classes.with_{tool}(kind, is_locked) == is_locked
                times += [(kind.__name__, is_locked, time.monotonic() - began)] * (repeat > 0)
    with open("times.json", "w") as file:
        json.dump(times, file)
"""


def in_pytest(folder, tool):
    (folder / "test_times.py").write_text(TESTS.format(tool=tool, repeats=REPEATS))
    launcher = [str(Path(sys.executable).with_name("frontrun"))] if tool == "frontrun" else []
    subprocess.run([*launcher, sys.executable, "-m", "pytest", "-q"], cwd=folder, check=True, capture_output=True)
    return [(tool, *each) for each in json.loads((folder / "times.json").read_text())]


def cold(folder, source):
    (folder / "script.py").write_text(source)
    began = time.monotonic()
    subprocess.run([sys.executable, "script.py"], cwd=folder, check=True)
    return time.monotonic() - began


def report_warm(times, is_locked, verb, target):
    ratios = []
    for name in (kind.__name__ for kind in CLASSES):
        own, theirs = (
            statistics.median(each[3] for each in times if each[:3] == (tool, name, is_locked))
            for tool in ("ortstress", "frontrun")
        )
        ratios.append(own / theirs)
        row(f"{name} {verb}", f"{own / theirs:.1f}", "", f"{1000 * own:.0f} ms against {1000 * theirs:.0f} ms")
    row(f"A race that {verb}, in pytest, over frontrun", f"{statistics.median(ratios):.1f}", target, "the median")


def report_cold(folder, is_locked, verb):
    scripts = [f"from small_classes import *\nwith_ortstress({kind.__name__}, {is_locked})" for kind in CLASSES]
    pairs = [(cold(folder, script), cold(folder, "import onnxruntime, pytest")) for script in ROUNDS * scripts]
    own, imports = map(statistics.median, zip(*pairs, strict=True))
    detail = f"{own:.2f} s against {imports:.2f} s"
    row(f"A race that {verb}, cold, over importing ORT and pytest", f"{own / imports:.1f}", "3", detail)


def main():
    header()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copy(Path(__file__).with_name("small_classes.py"), folder)
        times = [each for tool in ROUNDS * ["ortstress", "frontrun"] for each in in_pytest(folder, tool)]
        for is_locked, verb, target in ((False, "fails", "5"), (True, "passes completely", "10")):
            report_warm(times, is_locked, verb, target)
            report_cold(folder, is_locked, verb)


if __name__ == "__main__":
    main()
