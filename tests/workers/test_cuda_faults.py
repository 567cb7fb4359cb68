"""ORT's real CUDA provider, on a double of the CUDA runtime that goes wrong as it is told."""

import pytest
from support.graphs import build_in, lanes, large_download, with_empty_output
from support.lab import kinds, scenario, trials

from ortstress.errors import CannotRun

pytestmark = large_download
IDENTITY = {"model": "builtin:identity"}
ILLEGAL = "replay failed: CUDA: an illegal memory access was encountered"


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return build_in(tmp_path_factory.mktemp("double"))


@pytest.fixture
def on_double(double, new_lab, monkeypatch):
    def lab_with(**settings):
        option, environment = double
        for name, value in (environment | settings).items():
            monkeypatch.setenv(name, str(value))
        return new_lab(f"{option.removeprefix('--python=')}/bin/python")

    return lab_with


def messages(outcome):
    return [symptom.message for symptom in outcome.symptoms]


@pytest.mark.parametrize("fault", [{"DOUBLE_FAULT_AT_LAUNCH": 3}, {"DOUBLE_FAULT_AT_COPY": 9}], ids=["ORT", "CuPy"])
def test_an_illegal_address_is_one_finding_whoever_meets_it_and_its_worker_is_replaced(on_double, tmp_path, fault):
    lab = on_double(**fault, DOUBLE_FAULT_ONCE=tmp_path / "faulted")
    subject = lab.prepare(lanes("cuda", **IDENTITY))
    assert messages(lab.run(subject)) == [ILLEGAL]
    assert kinds(lab.run(subject)) == []


def test_an_illegal_address_fails_the_run_and_its_case_replays(cli, double):
    python, environment = double
    environment = environment | {"DOUBLE_FAULT_AT_LAUNCH": "3"}
    result = cli("run", lanes("cuda", count=1, **IDENTITY), python, "--strategy=stress", *trials(1), env=environment)
    assert result.status == 1 and [finding["message"] for finding in result.findings] == [ILLEGAL], result.text
    assert cli("replay", result.case("run_error"), python, "--times=1", env=environment).status == 1


def test_a_cuda_case_names_the_gpu_wheel_for_its_replay(cli, double):
    python, environment = double
    data = lanes("cuda", count=1, steps=["replay", {"replay": {"stale": True}}], **IDENTITY)
    result = cli("run", data, python, "--strategy=stress", *trials(1), env=environment)
    issue = (result.case("wrong_output") / "ISSUE.md").read_text()
    assert 'pip install "onnxruntime-gpu' in issue and "--ort" not in issue


def test_racing_captures_show_cudas_refusal(on_double):
    lab = on_double(DOUBLE_RACE=1)
    (message,) = messages(lab.run(lab.prepare(lanes("cuda", count=2, graph={"racing_captures": True}, **IDENTITY))))
    assert "while capturing: CUDA: operation" in message


@pytest.mark.parametrize("steps", ["replay", "run"])
def test_a_full_gpu_is_not_blamed_on_ort(on_double, steps):
    lab = on_double(DOUBLE_LARGEST_BLOCK=1 << 20)
    subject = lab.prepare(scenario([steps], provider="cuda", dims={"batch": 1 << 16}, **IDENTITY))
    with pytest.raises(CannotRun, match="GPU ran out of memory"):
        lab.run(subject)


@pytest.mark.parametrize(
    ("steps", "handles"),
    [(["run"], 0), (["run"], 1), (["create_session", "run"], 2), (["replay"], 2), (["replay"], 4)],
    ids=["set-up's session", "set-up's run", "a step's session", "a lane's session", "a lane's capture"],
)
def test_a_gpu_that_is_too_full_for_cublas_is_exit_3(cli, double, steps, handles):
    python, environment = double
    data, environment = (
        scenario(*[steps] * 4, provider="cuda", **IDENTITY),
        environment | {"DOUBLE_HANDLES": str(handles)},
    )
    result = cli("run", data, python, "--strategy=stress", *trials(2), env=environment)
    assert result.status == 3 and "the GPU ran out of memory" in result.text and "Traceback" not in result.text


def test_a_lane_takes_an_empty_output(on_double, tmp_path):
    lab = on_double()
    assert kinds(lab.run(lab.prepare(lanes("cuda", count=1, model=with_empty_output(tmp_path, "Identity"))))) == []


def test_with_fixed_inputs_a_stale_buffer_and_an_idle_launch_still_show(on_double):
    lab, fixed = on_double(DOUBLE_IDLE_FROM_LAUNCH=6), IDENTITY | {"count": 1, "inputs": {"x": {"value": 0.5}}}
    assert kinds(lab.run(lab.prepare(lanes("cuda", steps=["replay"], **fixed)))) == []
    assert kinds(lab.run(lab.prepare(lanes("cuda", steps=[{"replay": {"stale": True}}], **fixed)))) == ["wrong_output"]
    assert kinds(lab.run(lab.prepare(lanes("cuda", steps=["replay"] * 8, **fixed)))) == ["wrong_output"]


def test_a_stream_outlives_its_session(on_double, tmp_path):
    lab = on_double(DOUBLE_LOG=tmp_path / "log")
    lab.run(lab.prepare(lanes("cuda", count=1, **IDENTITY)))
    events = [tuple(line.split()[:2]) for line in (tmp_path / "log").read_text().splitlines()]
    stream = [stream for what, stream in events if what == "capture"][-1]
    last_use = max(number for number, (what, _) in enumerate(events) if what == "destroy_graph")
    assert ("destroy_stream", stream) not in events[:last_use] and "violation" not in dict(events)
