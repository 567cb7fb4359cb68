import subprocess
import sys

import pytest
from support.culprits import drifting_at
from support.models import one_node


def sweep(cli, *arguments):
    result = cli("sweep", *arguments, "-j1", "--out=swept")
    result.out = cli.folder / "swept"
    return result


def verdicts(result):
    return {row["name"]: row["verdict"] for row in result.report["models"]}


@pytest.fixture
def models(cli):
    (cli.folder / "models" / "deeper").mkdir(parents=True)
    one_node(cli.folder / "models" / "deeper" / "sound.onnx", "Relu")
    (cli.folder / "models" / "corrupt.onnx").write_text("not a model")
    return cli.folder / "models"


def test_each_model_has_a_row_and_a_bad_one_stops_nothing_and_equal_causes_merge(cli, models):
    drifting_at(models / "first.onnx", 0, 1)
    drifting_at(models / "second.onnx", 1, 2)
    result = sweep(cli, "models", "--budget=5m")
    assert result.status == 1
    assert verdicts(result) == {
        "models/corrupt.onnx": "inconclusive",
        "models/deeper/sound.onnx": "pass",
        "models/first.onnx": "fail",
        "models/second.onnx": "fail",
    }
    (finding,) = result.findings
    assert [each["variant"] for each in finding["variants"]] == ["models/first.onnx", "models/second.onnx"]
    assert (result.case("wrong_output") / "case.json").is_file()


def test_a_set_up_that_takes_too_long_is_given_up_and_the_sweep_goes_on(cli, models):
    one_node(models / "second.onnx", "Neg")
    impatient = (
        "from ortstress.campaign.sweep import job; job._LEAST_SET_UP_SECONDS = job._BUDGETS_FOR_SET_UP = 0\n"
        "import ortstress.__main__"
    )
    done = subprocess.run([sys.executable, "-c", impatient, "sweep", "models"], cwd=cli.folder, capture_output=True)
    assert done.returncode == 3
    assert all(f"{name}.onnx: its set-up was given up" in done.stdout.decode() for name in ("sound", "second"))


def test_a_model_that_could_not_be_tested_is_no_pass(cli, models):
    result = sweep(cli, "models", "--budget=5m")
    assert (result.status, result.report["reason"]) == (3, "1 of 2 models could not be judged")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["absent"], "no such file or folder"), (["."], "holds no .onnx"), (["--set=serch.budget=1s"], "Did you mean")],
)
def test_bad_input_is_one_error(cli, arguments, words):
    result = sweep(cli, *arguments)
    assert result.status == 2 and words in result.text


def test_a_slice_of_the_corpus_finds_the_drift_of_batch_normalization_and_nothing_else(cli):
    result = sweep(cli, "--operator=BatchNormalization", "--operator=Scaler", "--operator=SequenceAt")
    assert [(each["kind"], each["op_type"]) for each in result.findings] == [("wrong_output", "BatchNormalization")]
    reached = ["BatchNormalization", "SequenceAt", "ai.onnx.ml.Scaler"]
    assert result.report["kernels"] == {"reached": reached, "missed": {}}


@pytest.mark.releases
def test_the_corpus_finds_the_half_precision_fault_of_an_old_release(cli, release):
    result = sweep(cli, "--operator=SkipLayerNormalization", f"--python={release('1.20.0')}", "--budget=2s")
    failed = [name for name, verdict in verdicts(result).items() if verdict == "fail"]
    assert failed and all("float16" in name for name in failed)
    assert result.finding("wrong_output")["op_type"] == "SkipLayerNormalization"
