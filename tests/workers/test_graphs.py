import collections
import importlib.util
import os
import shutil
import subprocess

import pytest
from onnx import TensorProto, helper
from support.environments import environment_with, extra
from support.graphs import REPLAYS, build_in, lanes, large_download, with_empty_output
from support.lab import COMMAND, PROFILED, ROOT, kinds, scenario, schedule, trials, unavailable
from support.models import save_model, tensor

from ortstress.errors import BadInput, CannotRun


@pytest.fixture(scope="module")
def webgpu(lab):
    try:
        lab.prepare(lanes("webgpu", count=1))
    except CannotRun as error:
        unavailable(str(error))


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return build_in(tmp_path_factory.mktemp("double"))


def test_webgpu_lanes_replay_exactly_while_an_end_races_them(webgpu, cli):
    result = cli("run", ROOT / "scenarios/webgpu-graphs.yaml", "--set=sessions.lane.graph.device_lock=true", *trials(3))
    assert (result.status, result.findings) == (0, []), result.text
    assert [(row["replays"], row["uncaptured_runs"], sorted(row["ratio"])) for row in result.report["streams"]] == [
        (45, 15, ["max", "p50", "p95", "p99", "p99.9"])
    ] * 4


def test_every_webgpu_replay_is_counted_in_the_trace(webgpu, cli):
    data = lanes("webgpu", count=2, options=PROFILED, dims={"batch": [1, 4]})
    assert cli("run", data, "--strategy=stress", *trials(2)).report["variants"][0]["proven_replays"] == 24


def test_a_window_that_opens_mid_run_holds_replays_only(webgpu, lab):
    subject = lab.prepare(lanes("webgpu", ["start_profiling", "end_profiling"], count=1))
    outcome = lab.run(subject, schedule=schedule([1, 0], (1, 1, None)))
    assert kinds(outcome) == [] and all(call.window >= 0 for call in outcome.history.calls if call.kind == "replay")


def test_a_stale_buffer_is_a_wrong_output(webgpu, lab):
    outcome = lab.run(lab.prepare(lanes("webgpu", count=1, steps=["replay", {"replay": {"stale": True}}])))
    assert kinds(outcome) == ["wrong_output"] and "it is the answer to input" in outcome.symptoms[0].message


def test_on_webgpu_a_stale_buffer_shows_with_fixed_inputs_too(webgpu, lab):
    fixed = {"count": 1, "inputs": {"x": {"value": 0.5}}}
    assert kinds(lab.run(lab.prepare(lanes("webgpu", **fixed)))) == []
    stale = lanes("webgpu", steps=[{"replay": {"stale": True}}], **fixed)
    assert kinds(lab.run(lab.prepare(stale))) == ["wrong_output"]


def test_a_webgpu_lane_takes_an_empty_output(webgpu, lab, tmp_path):
    subject = lab.prepare(lanes("webgpu", count=1, model=with_empty_output(tmp_path, "Neg")))
    assert kinds(lab.run(subject)) == []


def test_webgpu_sessions_without_the_device_lock_crash_as_known(webgpu, cli):
    unlocked = (
        "--set=sessions.lane.graph.device_lock=false",
        "--set=search.stop_at=crash",
        "--set=actors.lanes.repeat=30",
    )
    result = cli("run", ROOT / "scenarios/webgpu-graphs.yaml", *unlocked, "--budget=3m")
    assert result.status == 0 and result.finding("crash")["known"], result.text


def test_webgpu_without_an_adapter_says_how_to_get_one(webgpu, cli):
    result = cli("run", "webgpu-graphs", env={"VK_ICD_FILENAMES": "/absent", "VK_DRIVER_FILES": "/absent"})
    assert result.status == 3 and "software Vulkan" in result.text


def test_control_flow_is_refused_at_any_depth_by_name(lab, tmp_path):
    leaf = helper.make_graph([helper.make_node("Neg", ["x"], ["z"])], "leaf", [], [tensor("z", [1])])
    inner = helper.make_node("If", ["c"], ["y"], name="deep", then_branch=leaf, else_branch=leaf)
    function = helper.make_function("planted", "Wrapped", ["c", "x"], ["y"], [inner], [helper.make_opsetid("", 17)])
    call = helper.make_node("Wrapped", ["c", "x"], ["y"], domain="planted")
    path = save_model(
        tmp_path / "m.onnx",
        [call],
        [tensor("c", [], TensorProto.BOOL), tensor("x", [1])],
        [tensor("y", [1])],
        functions=[function],
    )
    for model, node in ((path, "If node 'deep'"), ("builtin:control_flow", "If node 'if_chosen'")):
        with pytest.raises(BadInput, match=node):
            lab.prepare(lanes("cuda", model=model))


def run_on_double(cli, double, data, **settings):
    python, environment = double
    log = cli.folder / "double.log"
    result = cli(
        "run", data, python, "--strategy=stress", *trials(1), env=environment | {"DOUBLE_LOG": str(log)} | settings
    )
    assert log.exists(), result.text
    entries = [line.split() for line in log.read_text().splitlines()]
    # The first capture is the set-up's proof of replay. Other threads belong to the trial.
    main = next(tid for what, _, tid, _ in entries if what == "capture")
    return result, [(what, stream, tid, int(number)) for what, stream, tid, number in entries if tid != main]


@large_download
def test_four_streams_give_four_captures_and_overlapping_replays(cli, double):
    data = lanes("cuda", ["end_profiling"], model="builtin:identity", options=PROFILED)
    result, log = run_on_double(cli, double, data, DOUBLE_MEET="4")
    assert result.status == 0, result.text
    captures = [entry for entry in log if entry[0] == "capture"]
    assert (
        len({stream for _, stream, _, _ in captures}) == len({tid for _, _, tid, _ in captures}) == len(captures) == 4
    )
    assert {number for *_, number in captures} == {1}, "a capture overlapped another, or a launch"
    launches = collections.Counter((stream, tid) for what, stream, tid, _ in log if what == "launch")
    assert launches == {(stream, tid): 1 + len(REPLAYS) for _, stream, tid, _ in captures}
    assert max(number for what, *_, number in log if what == "launch") == 4
    assert not [entry for entry in log if entry[0] == "violation"]


@large_download
def test_on_cuda_shapes_and_windows_are_all_captured_before_any_replay(cli, double):
    steps = ["replay", "replay", {"replay": {"captured": False}}] * 4
    data = lanes("cuda", ["start_profiling"], count=2, steps=steps, model="builtin:identity", dims={"batch": [1, 3]})
    result, log = run_on_double(cli, double, data)
    order = [what for what, *_ in log if what in ("capture", "launch")]
    assert (result.report["trials"], result.findings) == (1, []), result.text
    assert order == ["capture", "launch"] * 8 + ["launch"] * 16


@large_download
def test_a_stale_buffer_on_cuda(cli, double):
    data = lanes("cuda", count=1, steps=[{"replay": {"stale": True}}], model="builtin:identity")
    assert run_on_double(cli, double, data)[0].finding("wrong_output")["contract"] == "misuse"


def doctor(python, **environment):
    return subprocess.run(
        [*COMMAND, "doctor", python], env=os.environ | environment, capture_output=True, text=True
    ).stdout


@large_download
@pytest.mark.parametrize("name", ["cuda12", "cuda13"])
def test_each_cuda_extra_installs_and_says_that_the_driver_is_missing(cli, name):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a driver")
    python = f"--python={environment_with(name, extra(name))}"
    result = cli("run", "cuda-graphs", python)
    assert result.status == 3 and "missing driver" in result.text and "missing libraries" not in result.text
    assert cli("run", scenario(["run"]), python, *trials(2)).status == 0


@large_download
def test_doctor_tells_the_cuda_problems_apart(double):
    python, environment = double
    assert "CUDA major mismatch" in doctor(python, **environment, DOUBLE_DRIVER_VERSION="12040")
    assert "no device" in doctor(python, **environment, DOUBLE_DEVICES="0")
    bare = environment_with("cuda12-bare", ["onnxruntime-gpu>=1.25,<1.27"])
    if "libcudart.so.12" not in subprocess.getoutput("ldconfig -p"):
        assert "missing libraries: libcudart.so.12" in doctor(f"--python={bare}")


@large_download
def test_doctor_names_a_missing_curand_and_never_itself(double, tmp_path):
    if "libcurand" in subprocess.getoutput("ldconfig -p"):
        pytest.skip("this machine has cuRAND")
    python, environment = double
    folder = shutil.copytree(environment["LD_LIBRARY_PATH"], tmp_path / "libraries")
    (folder / "libcurand.so.10").unlink()
    text = doctor(python, **environment | {"LD_LIBRARY_PATH": str(folder)})
    assert "missing libraries: libcurand.so.10" in text and "ortstress doctor" not in text


@large_download
def test_a_fall_back_to_the_cpu_says_how_to_find_the_library_at_fault(cli, double, tmp_path):
    python, environment = double
    folder = shutil.copytree(environment["LD_LIBRARY_PATH"], tmp_path / "libraries")
    # It loads by itself, but is not of the version that ORT's provider needs.
    (folder / "other.map").write_text("other { global: *; };")
    (library,) = folder.glob("libcublas.so.??")
    linking = f"-Wl,-soname={library.name},--version-script=other.map"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", linking, "-o", library], cwd=folder, check=True)
    environment = environment | {"LD_LIBRARY_PATH": str(folder)}
    result = cli("run", scenario(["run"], provider="cuda"), python, *trials(1), env=environment)
    assert result.status == 3 and "ldd" in result.text and "ortstress doctor" not in result.text, result.text


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="this environment has a CUDA extra")
def test_cuda_on_a_cpu_wheel_names_the_extra(cli):
    result = cli("run", "cuda-graphs")
    assert result.status == 3 and "cuda12 or cuda13" in result.text


def test_lanes_under_load_that_take_turns_on_the_device_show_no_overlap(webgpu, cli):
    steps = ["replay", {"replay": {"captured": False}}]
    result = cli("run", lanes("webgpu", count=2, steps=steps, options=PROFILED, top={"load": {"duration": "500ms"}}))
    assert (result.status, result.findings) == (3, []) and "no calls overlapped" in result.text, result.text
    assert all(row["ratio"] for row in result.report["streams"])
    assert result.report["loads"][0]["runs_in_windows"] >= result.report["runs"] > 0


@large_download
@pytest.mark.parametrize(("setting", "streams"), [("shared_session", 1), ("racing_captures", 2)])
def test_opting_out_is_labelled_as_outside_orts_promises(cli, double, setting, streams):
    data = lanes("cuda", count=2, steps=["replay"], model="builtin:identity", graph={setting: True})
    result, log = run_on_double(cli, double, data)
    assert "outside ORT's promises" in result.text
    assert 1 <= len({stream for what, stream, *_ in log if what == "capture"}) <= streams
