"""Runs each scenario in scenarios/known on its failing side and its clean side, and prints the table.

Usage: python benchmarks/known_faults.py [--quick] [NAME...]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ortstress.scenario.tree import read_tree

KNOWN = Path(__file__).resolve().parents[1] / "scenarios" / "known"
FIND_BUDGET, CLEAN_BUDGET = "15s", "3s"


def run_side(scenario: Path, side: dict[str, Any], *options: str) -> dict[str, Any]:
    chosen = [f"--ort={side['ort']}"] if "ort" in side else []
    chosen += [f"--set={setting}" for setting in side.get("set", [])]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "ortstress", "run", str(scenario), f"--out={out}", *chosen, *options]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if not (Path(out) / "report.json").exists():
            sys.exit(result.stdout + result.stderr)
        report = json.loads((Path(out) / "report.json").read_text())
    if any(note.startswith("Stopped early") for note in report["notes"]):
        sys.exit(result.stdout + result.stderr)
    return report


def describe_side(side: dict[str, Any], report: dict[str, Any]) -> str:
    changes = [setting.split("=", 1)[0].rsplit(".", 1)[-1] for setting in side.get("set", [])]
    return ", ".join([report["ort"]["version"] if report["ort"] else "?", *(f"other {name}" for name in changes)])


def main(arguments: list[str]) -> int:
    names, wrong = [argument for argument in arguments if argument != "--quick"], 0
    print(
        "| Scenario | Fails on | Found | Seconds | Replays | Needs | repro.py | Clean side | Result |\n"
        + "|---" * 9
        + "|"
    )
    for scenario in sorted(KNOWN.glob("*.yaml")):
        fault = read_tree(scenario).plain()["x-fault"]
        if (names and scenario.stem not in names) or ("--quick" in arguments and "quick" not in fault):
            continue
        failing = run_side(
            scenario, fault["fails"], f"--budget={FIND_BUDGET}", f"--set=search.stop_at=[{','.join(fault['kinds'])}]"
        )
        clean = run_side(scenario, fault["clean"], f"--budget={CLEAN_BUDGET}")
        found = next((finding for finding in failing["findings"] if finding["kind"] in fault["kinds"]), None)
        cells = ["NOT FOUND", "", "", "", ""]
        if found:
            needs = ", ".join(found["needs"] + [f"{each}?" for each in found["undetermined"]]) or "none"
            cells = [found["kind"], f"{found['first_seconds']:.2f}", "{hits}/{tries}".format(**found["replay"]), needs]
            script = re.search(r"failed in (\d+) of (\d+)", found["repro"])
            cells.append("/".join(script.groups()) if script else "not measured")
        result = f"clean in {clean['trials']:,} trials" if clean["verdict"] == "pass" else clean["reason"].upper()
        sides = describe_side(fault["fails"], failing), describe_side(fault["clean"], clean)
        print("| " + " | ".join([scenario.stem, sides[0], *cells, sides[1], result]) + " |", flush=True)
        wrong += not found or clean["verdict"] != "pass"
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
