"""Stress inside providers: python benchmarks/providers.py [planted] [qnn] [openvino] [--budget=TIME]

`planted` finds the race of tests/support/plugin.c and replays it 100 times. The others run a bundled scenario and
MiniLM on that provider, in an environment of its own, and count the shared writes in the provider's libraries.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import minilm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.environments import environment_with, extra
from support.lab import COMMAND, ONE_THREAD, scenario
from support.plugin import build_plugin

BUNDLED = {"qnn": "qnn-profiling", "openvino": "race"}
# The simulator's default chip has too little memory for MiniLM.
FOR_MINILM = {"qnn": {"soc_model": "57", "vtcm_mb": "8"}, "openvino": {}}


def report_of(folder, verb, target, *options):
    out = Path(tempfile.mkdtemp(dir=folder))
    if isinstance(target, dict):
        (folder / "scenario.yaml").write_text(json.dumps(target))
        target = folder / "scenario.yaml"
    done = subprocess.run([*COMMAND, verb, target, *options, f"--out={out}"], capture_output=True, text=True)
    if not (out / "report.json").exists():
        sys.exit(done.stdout + done.stderr)
    return json.loads((out / "report.json").read_text()), out


def planted(folder):
    data = scenario(["run"], ["run"], **build_plugin(folder / "plugin"))
    report, out = report_of(folder, "run", data, "--set=search.stop_at=wrong_output")
    (finding,) = report["findings"]
    replayed, _ = report_of(folder, "replay", out / finding["case"], "--allow-native", "--times=100")
    rate = replayed["findings"][0]["replay"]
    print(f"planted: {finding['kind']} at trial {finding['first_trial']}, replayed {rate['hits']} of {rate['tries']}")


def stressed(folder, provider, budget):
    options = f"--provider={provider}", f"--python={environment_with(provider, extra(provider))}", budget
    model = scenario(["run"], ["run"], model=minilm(), options=ONE_THREAD, provider_options=FOR_MINILM[provider])
    for name, target in ((BUNDLED[provider], BUNDLED[provider]), ("MiniLM", model)):
        report, _ = report_of(folder, "run", target, *options, "--strategy=audit")
        by_library = report["coverage"]["shared_writes_by_library"]
        inside = [each for library, each in by_library.items() if not library.startswith("onnxruntime_pybind")]
        print(
            f"{provider}, {name}: {report['verdict']} in {report['trials']} trials, "
            f"{sum(each['raced'] for each in inside)} of {sum(each['seen'] for each in inside)} writes raced inside, "
            f"{report['coverage']['trials_with_lapses']} trials lost control",
            flush=True,
        )
        for each in [*report["findings"], *report["gaps"]]:
            print(f"  {each['kind']}: {each['message']}", flush=True)


def main():
    budget = next((each for each in sys.argv[1:] if each.startswith("--budget=")), "--budget=4m")
    parts = [each for each in sys.argv[1:] if each != budget] or ["planted", *BUNDLED]
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            planted(Path(folder)) if part == "planted" else stressed(Path(folder), part, budget)


if __name__ == "__main__":
    main()
