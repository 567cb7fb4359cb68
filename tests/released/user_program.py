"""A user's tests, as the manual of release 0.1.0 taught. test_program.py runs them in a folder of their own."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

import ortstress

SCENARIO = {
    "sessions": {
        "main": {"model": "builtin:mlp", "options": {"enable_profiling": True, "intra_op_num_threads": 1}},
    },
    "actors": {"callers": {"threads": 2, "steps": ["run"], "repeat": 2}, "profiler": {"steps": ["end_profiling"]}},
}
FLAGS = {
    "run": "--ort --python --strategy --budget --seed --set --strict -j --jobs --cluster --private --log-level --out",
    "replay": "--times --ort --python --budget --allow-native --out",
    "bisect": "--good --bad --budget --set --allow-native",
    "doctor": "--ort --python",
    "attach": "--level --keywords --state --window --for --json",
    "trace": "--json",
}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "ortstress", *map(str, arguments)], capture_output=True, text=True)


@settings(max_examples=5, database=None, derandomize=True)
@given(ortstress.interleavings(SCENARIO, set={"sessions.*.guard": "drain"}))
def test_the_fixture_and_the_strategy(ortstress_runner, interleaving):
    ortstress_runner.check(interleaving, strict=True)
    result = ortstress_runner.run(interleaving)
    assert result.findings == [] and result.overlapped_calls >= 0
    assert 1 <= interleaving.threads <= interleaving.steps and isinstance(interleaving.preemptions, int)


def test_a_bad_scenario_raises_the_public_error():
    with pytest.raises(ortstress.OrtStressError):
        ortstress.interleavings({"sessions": {}})


def test_a_profiled_session_and_its_trace(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    )
    onnx.save(model, tmp_path / "model.onnx")
    config = ortstress.ProfilingConfig(enabled=True, sampling_rate=1.0, custom_tags={"team": "a"})
    with ortstress.ProfiledSession(str(tmp_path / "model.onnx"), guard="drain", config=config) as session:
        feed = {session.get_inputs()[0].name: np.ones(2, np.float32)}
        assert session.start_profiling(file_prefix=str(tmp_path / "window")) is True
        assert session.run(None, feed)[0].tolist() == [-1, -1]
        with session.lease() as leased:
            leased.run(None, feed)
        path = session.end_profiling()
        assert session.end_profiling() == ""
        statistics = session.statistics()
    assert (statistics["runs"], statistics["tags"]) == (2, {"team": "a"})
    assert [(row["op_type"], row["count"]) for row in statistics["operations"]] == [("Neg", 2)]
    assert json.loads(command("trace", path, "--json").stdout)["runs"] == 2


def test_run_with_its_flags(tmp_path):
    (tmp_path / "race.yaml").write_text(json.dumps(SCENARIO | {"known": [{"kind": "run_error", "match": "enabled_"}]}))
    flags = ["--strategy", "explore", "--budget", "3m", "--seed", "7", "--set", "search.stop_at=run_error"]
    flags += ["--strict", "-j", "1", "--private", "--log-level", "verbose", "--python", sys.executable]
    done = command("run", tmp_path / "race.yaml", *flags, "--out", tmp_path / "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (done.returncode, report["format"], report["verdict"], report["seed"]) == (1, 1, "fail", 7), done.stdout
    assert {"trials", "runs", "seconds", "runs_per_second", "reason"} <= report.keys()
    finding = next(finding for finding in report["findings"] if finding["kind"] == "run_error")
    assert {"message", "known", "count", "first_trial", "first_seconds", "replay"} <= finding.keys()
    assert (tmp_path / "out" / finding["case"] / "case.json").exists()
    assert all((tmp_path / "out" / name).exists() for name in ("report.html", "junit.xml", "log.jsonl"))


def test_every_flag_is_still_there():
    for name, flags in FLAGS.items():
        assert set(flags.split()) <= set(re.findall(r"-[\w-]+", command(name, "--help").stdout))
