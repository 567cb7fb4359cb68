"""How surely ortstress finds and replays a real race, and how quiet it stays where there is none."""

import json
import subprocess
import tempfile
from pathlib import Path

from common import ORTSTRESS, PROFILED, header, minilm, report_of, row, run, scenario, start

MODELS = [f"builtin:{name}" for name in ("mlp", "conv", "branching", "control_flow")]
RACE = {"callers": {"threads": 2, "steps": ["run"], "repeat": 2}, "profiler": {"steps": ["end_profiling"]}}
WINDOWS = {"profilers": {"threads": 2, "steps": ["end_profiling", "start_profiling", "end_profiling"]}}


def find_and_replay(version, model, kind):
    with tempfile.TemporaryDirectory() as folder:
        options = f"--ort={version}", "--strategy=explore", f"--set=search.stop_at={kind}"
        findings = report_of(start(scenario(RACE, model, PROFILED), folder, *options), folder)["findings"]
        finding = next(finding for finding in findings if finding["kind"] == kind)
        command = [*ORTSTRESS, "replay", f"{folder}/out/{finding['case']}", "--times=100", f"--out={folder}/again"]
        subprocess.run(command, capture_output=True, check=False)
        return finding["first_trial"], json.loads(Path(folder, "again/report.json").read_text())["findings"][0][
            "replay"
        ]["hits"]


def replays():
    for version, kind in (
        ("1.20.1", "crash"),
        ("1.22.1", "run_error"),
        ("1.26.0", "run_error"),
        ("1.32.0", "run_error"),
    ):
        trials, hits = zip(*(find_and_replay(version, model, kind) for model in MODELS), strict=True)
        row(f"Replays in 100, {kind} on {version}", ", ".join(map(str, hits)), "99", f"found at trials {trials}")


def quiet():
    data = scenario(RACE | WINDOWS, session={"guard": "drain"})
    data["matrix"] = {"sessions.main.model": MODELS, "sessions.main.options.enable_profiling": [True, False]}
    for version in ("1.20.1", "1.32.0"):
        for strategy in ("stress", "explore"):
            report = run(data, f"--ort={version}", f"--strategy={strategy}", "--set=search.trials=2000", "--budget=1h")
            lapses = f"{report['verdict']}; {report['coverage']['trials_with_lapses']} lapses"
            row(
                f"Findings under drain, {report['trials']:,} trials of {strategy} on {version}",
                len(report["findings"]),
                "0",
                lapses,
            )
    actors = {"callers": {"threads": 4, "steps": ["run"], "repeat": 40}} | WINDOWS
    report = run(scenario(actors, minilm(), session={"guard": "drain"}))
    detail = f"{report['verdict']}; {report['runs']:,} runs, {report['variants'][0]['traces']} traces"
    row("Findings under drain, MiniLM with four threads and racing windows", len(report["findings"]), "0", detail)


if __name__ == "__main__":
    header()
    replays()
    quiet()
