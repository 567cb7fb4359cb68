"""What live diagnostics cost a load, as throughput over that of a run with no attach socket."""

import contextlib
import os
import pty
import random
import subprocess
import tempfile
import time
from pathlib import Path

from common import ORTSTRESS, header, report_of, row, scenario, start, with_interval

SECONDS, SETTLING_SECONDS = 4, 1.5
# A model on which ORT, not the GIL, sets the pace: a GIL-bound loop varies too much to show 2%.
DATA = scenario(
    {"caller": {"steps": ["run"]}}, "builtin:conv", session={"dims": {"batch": 8}}, load={"duration": SECONDS}
)
VISITS = {
    "nobody listening": None,
    "a verbose sink": ["--level=verbose", "--json"],
    "the same lines on a terminal": ["--level=verbose"],
    "a basic window": ["--window=basic", "--for=1m"],
    "a detailed window": ["--window=detailed", "--for=1m"],
}


def visit(out, options):
    while "load_started" not in ((out / "log.jsonl").read_text() if (out / "log.jsonl").exists() else ""):
        time.sleep(0.02)
    if "--json" in options or "--level=verbose" not in options:
        subprocess.run([*ORTSTRESS, "attach", out, *options], stdout=subprocess.DEVNULL, check=True)
        return
    screen, terminal = pty.openpty()
    with subprocess.Popen([*ORTSTRESS, "attach", out, *options], stdout=terminal), contextlib.suppress(OSError):
        os.close(terminal)
        while os.read(screen, 1 << 16):
            pass
    os.close(screen)


def throughput(options, attach="on"):
    with tempfile.TemporaryDirectory() as folder:
        process = start(DATA, folder, env=os.environ | {"ORTSTRESS_ATTACH": attach})
        if options:
            visit(Path(folder) / "out", options)
        samples = report_of(process, folder)["loads"][0]["samples"]
    settled = [sample["runs_per_second"] for sample in samples if SETTLING_SECONDS < sample["seconds"] < SECONDS]
    return sum(settled) / len(settled)


def diagnostics_cost(rounds=6):
    ratios = {name: [] for name in VISITS}
    for _ in range(rounds):
        order = random.sample([None, *VISITS], len(VISITS) + 1)
        rates = {name: throughput(VISITS.get(name), "on" if name else "off") for name in order}
        for name in VISITS:
            ratios[name].append(rates[name] / rates[None])
    for name, values in ratios.items():
        row(f"Load with {name}, over diagnostics off", with_interval(values, 3), "" if VISITS[name] else "0.98")


if __name__ == "__main__":
    header()
    diagnostics_cost()
