"""Finds each known fault that needs overlap or the pool, and replays its case, each time in a new process.

Usage: python benchmarks/known_replays.py [NAME...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from labs import cells, known_faults, table

ORTSTRESS = [sys.executable, "-m", "ortstress"]
REPLAYS, REPLAYS_OF_A_HANG = 100, 10
# These fail on one thread with no pool, or by the clock.
LEFT_OUT = ("names-collide", "event-cap", "inputs-leak", "state-leaks", "unescaped", "nbits", "row-of", "sequence-")


def report_of(command, out):
    subprocess.run([*ORTSTRESS, *command, f"--out={out}"], capture_output=True, check=False)
    return json.loads((out / "report.json").read_bytes())


def main(names):
    table("Scenario", "Found", "Preemptions", "Replays")
    for name, (_, kinds, ort) in known_faults().items():
        if name not in names and (names or any(word in name for word in LEFT_OUT)):
            continue
        with tempfile.TemporaryDirectory() as folder:
            found, replayed = Path(folder, "found"), Path(folder, "replayed")
            options = [f"--set=search.stop_at=[{','.join(kinds)}]", "--budget=40s", *([f"--ort={ort}"] if ort else [])]
            findings = report_of(["run", f"known/{name}", *options], found)["findings"]
            finding = next((finding for finding in findings if finding["kind"] in kinds), None)
            if finding is None:
                cells(name, "NOT FOUND", "", "")
                continue
            times = REPLAYS_OF_A_HANG if finding["kind"] == "hang" else REPLAYS
            (again,) = report_of(["replay", found / finding["case"], f"--times={times}"], replayed)["findings"]
            preemptions = "free-running" if finding["control"] == "none" else finding["preemptions"]
            cells(name, finding["kind"], preemptions, "{hits} of {tries}".format(**again["replay"]))


if __name__ == "__main__":
    main(sys.argv[1:])
