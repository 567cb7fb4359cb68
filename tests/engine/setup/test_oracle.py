"""What set-up takes for right, and what it takes for a fault."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.lab import kinds, scenario, trials
from support.models import one_node, save_model, tensor
from support.operators import build_operators

from ortstress.engine.setup import references
from ortstress.engine.setup.faults import serial_outcomes
from ortstress.engine.watchdog import HangLimits

node = helper.make_node
RUNS = ["run"] * 4


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return build_operators("serial.c", tmp_path_factory.mktemp("serial"))


@pytest.fixture(scope="module")
def library(faulty):
    return faulty("Crashes")["custom_ops"][0]


def found(lab, subject):
    return [(each.kind, each.message) for outcome in serial_outcomes(lab.runner, subject) for each in outcome.symptoms]


def gaps(subject):
    return [gap.kind for gap in subject.setup.sessions[0].gaps]


def constant(name, value, dtype=np.float32):
    return numpy_helper.from_array(np.array(value, dtype), name)


def drifting_model(path):
    norm = node("BatchNormalization", ["x", "scale", "bias", "mean", "var"], ["y", "m", "v"], training_mode=1)
    weights = [constant(name, [value] * 2) for name, value in {"scale": 1, "bias": 0, "mean": 0, "var": 1}.items()]
    return save_model(path, [norm], [tensor("x", [3, 2, 5])], [tensor("y", [3, 2, 5])], weights)


def test_an_answer_that_drifts_on_one_thread_is_wrong(lab, tmp_path):
    ((kind, message),) = found(lab, lab.prepare(scenario(["run"], model=drifting_model(tmp_path / "m.onnx"))))
    assert kind == "wrong_output" and "output 'y'" in message


@pytest.mark.parametrize(("op", "expected"), [("Creeps", ["wrong_output"]), ("Wobbles", [])])
def test_a_change_within_the_tolerance_is_wrong_only_if_it_adds_up(lab, faulty, op, expected):
    assert [kind for kind, _ in found(lab, lab.prepare(scenario(["run"], **faulty(op))))] == expected


def test_an_ignored_output_may_drift_and_leaves_no_gap(lab, tmp_path):
    subject = lab.prepare(scenario(RUNS, model=drifting_model(tmp_path / "m.onnx"), ignore_outputs="y"))
    assert found(lab, subject) == kinds(lab.run(subject)) == gaps(subject) == []


def test_an_error_on_a_second_run_is_a_run_error(lab, faulty):
    assert found(lab, lab.prepare(scenario(["run"], **faulty("FailsSecond")))) == [
        ("run_error", "run failed: worn out")
    ]


def test_a_reference_is_safe_from_a_static_that_all_sessions_share(lab, faulty):
    ((kind, message),) = found(lab, lab.prepare(scenario(["run"], **faulty("StaticCache"))))
    assert kind == "wrong_output" and "it is the answer to input 0, not to input 1" in message


@pytest.mark.parametrize(("op", "kinds_found"), [("StaticCache", ["wrong_output"]), ("Crashes", ["crash"])])
def test_a_large_model_that_is_loaded_once_hides_no_fault(lab, tmp_path, library, op, kinds_found):
    values = [tensor("x", [1])], [tensor("y", [1])], [constant("unused", np.zeros(1 << 20))]
    model = save_model(tmp_path / "m.onnx", [node(op, ["x"], ["y"], domain="planted")], *values)
    subject = lab.prepare(scenario(["run"], model=model, custom_ops=[library]))
    assert [kind for kind, _ in found(lab, subject)] == kinds_found


@pytest.mark.parametrize("step", ["run", "run_iobinding", {"run_async": {"keep": ["inputs", "options"]}}])
def test_a_run_that_writes_into_its_input_is_wrong(lab, faulty, step):
    subject = lab.prepare(scenario([step], options={"intra_op_num_threads": 2}, **faulty("WritesInput")))
    (symptom,) = lab.run(subject).symptoms
    assert symptom.kind == "wrong_output" and "input 'x' differs from what the caller passed" in symptom.message


def test_a_crash_while_references_are_made_is_a_finding_whose_case_replays(cli, faulty):
    result = cli("run", scenario(["run"], **faulty("Crashes")), *trials(2))
    assert result.status == 1 and "SIGSEGV" in result.finding("crash")["message"]
    assert cli("replay", result.case("crash"), "--allow-native", "--times=2").status == 1


def test_a_hang_while_references_are_made_is_a_finding(lab, faulty, monkeypatch):
    monkeypatch.setattr(references, "FIRST_RUN", HangLimits(asleep_seconds=0.3, cpu_seconds=90))
    assert [kind for kind, _ in found(lab, lab.prepare(scenario(["run"], **faulty("Hangs"))))] == ["hang"]


def test_a_model_rewritten_in_place_gets_new_references(lab, tmp_path):
    for op in ("Neg", "Abs"):
        subject = lab.prepare(scenario(RUNS, model=one_node(tmp_path / "m.onnx", op)))
        assert kinds(lab.run(subject)) == []


def test_weights_rewritten_in_place_get_new_references(lab, tmp_path):
    values = [tensor("x", [4])], [tensor("y", [4])], [constant("w", [1] * 4)]
    saving = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    model = save_model(tmp_path / "m.onnx", [node("Add", ["x", "w"], ["y"])], *values, **saving)
    lab.prepare(scenario(RUNS, model=model))
    (tmp_path / "weights").write_bytes(bytes(16))
    assert kinds(lab.run(lab.prepare(scenario(RUNS, model=model)))) == []


def tied_forest(path, trees=200):
    """Half of the trees vote for each class, give or take a few, so some sums land on the threshold."""
    cuts = np.random.default_rng(1).uniform(-1, 1, trees)
    forest = node(
        "TreeEnsembleClassifier", ["x"], ["label", "p"], domain="ai.onnx.ml", classlabels_int64s=[0, 1],
        nodes_treeids=np.repeat(range(trees), 3), nodes_nodeids=[0, 1, 2] * trees,
        nodes_featureids=np.repeat(np.arange(trees) % 8, 3), nodes_values=np.repeat(cuts, 3).tolist(),
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        nodes_truenodeids=[1, 0, 0] * trees, nodes_falsenodeids=[2, 0, 0] * trees,
        class_treeids=range(trees), class_nodeids=[2] * trees, class_ids=[0] * trees, class_weights=[1 / trees] * trees,
    )  # fmt: skip
    # Only what follows from the label comes out, so the outputs alone do not show that it is rounding.
    nodes = [forest, node("Cast", ["label"], ["y"], to=TensorProto.FLOAT)]
    return save_model(path, nodes, [tensor("x", [120, 8])], [tensor("y", [120])])


def test_a_label_that_the_pool_rounds_the_other_way_is_a_note(lab, tmp_path):
    subject = lab.prepare(
        scenario(RUNS, RUNS, model=tied_forest(tmp_path / "m.onnx"), options={"intra_op_num_threads": 4})
    )
    assert kinds(lab.run(subject)) == []
    assert "That is rounding" in lab.notes[-1] and found(lab, subject) == gaps(subject) == []


def test_a_batch_that_the_pool_quantizes_in_parts_is_rounding_too(lab, tmp_path):
    rng = np.random.default_rng(0)
    weights = [constant(name, rng.integers(-127, 127, (1, 16, 64)), np.int8) for name in "wr"]
    weights += [constant("scale", [0.004]), constant("zero", [0], np.int8)]
    operands = ["x", "w", "r", *[""] * 5, *["scale", "zero"] * 2]
    lstm = node("DynamicQuantizeLSTM", operands, ["y"], domain="com.microsoft", hidden_size=16)
    model = save_model(tmp_path / "m.onnx", [lstm], [tensor("x", [64, 2, 16])], [tensor("y", [64, 1, 2, 16])], weights)
    subject = lab.prepare(scenario(RUNS, RUNS, model=model, options={"intra_op_num_threads": 2}))
    assert "That is rounding" in lab.notes[-1]
    assert found(lab, subject) == kinds(lab.run(subject)) == []


def test_an_answer_that_is_steadily_wrong_with_a_pool_is_no_rounding(lab, faulty):
    subject = lab.prepare(scenario(["run"], options={"intra_op_num_threads": 16}, **faulty("WrongWithPool")))
    assert [kind for kind, _ in found(lab, subject)] == ["wrong_output"]


def noisy(path, *nodes, noise="RandomNormalLike", weights=()):
    nodes = [node(noise, ["x"], ["noise"], seed=1.0), *nodes]
    return save_model(path, nodes, [tensor("x", [1])], [tensor("y", [1])], weights)


@pytest.mark.parametrize("noise", ["RandomUniformLike", "Bernoulli"])
def test_a_random_output_is_a_gap_and_no_finding(lab, tmp_path, noise):
    subject = lab.prepare(scenario(RUNS, model=noisy(tmp_path / "m.onnx", node("Neg", ["noise"], ["y"]), noise=noise)))
    assert gaps(subject) == ["outputs_not_compared"] and found(lab, subject) == kinds(lab.run(subject)) == []


@pytest.mark.parametrize(("scale", "compared"), [(0, 1), (1e-6, 0)])
def test_an_output_is_compared_only_if_its_noise_is_really_off(lab, tmp_path, scale, compared):
    nodes = node("Mul", ["noise", "scale"], ["scaled"]), node("Add", ["x", "scaled"], ["y"])
    model = noisy(tmp_path / "m.onnx", *nodes, weights=[constant("scale", scale)])
    assert lab.prepare(scenario(RUNS, model=model)).setup.sessions[0].outputs_compared == compared


def test_noise_that_seldom_shows_is_not_taken_for_steady(lab, tmp_path):
    nodes = node("Less", ["noise", "rare"], ["hit"]), node("Where", ["hit", "rare", "x"], ["y"])
    model = noisy(tmp_path / "m.onnx", *nodes, noise="RandomUniformLike", weights=[constant("rare", 1e-4)])
    assert gaps(lab.prepare(scenario(RUNS, model=model))) == ["outputs_not_compared"]


def test_a_random_output_must_stay_finite(lab, tmp_path, library):
    model = noisy(tmp_path / "m.onnx", node("NanLater", ["noise"], ["y"], domain="planted"))
    ((kind, message),) = found(lab, lab.prepare(scenario(["run"], model=model, custom_ops=[library])))
    assert kind == "wrong_output" and "not finite" in message


def test_a_random_output_may_be_nan_by_chance(lab, tmp_path):
    for nodes in ([node("Log", ["noise"], ["y"])], [node("Neg", ["noise"], ["n"]), node("Log", ["n"], ["y"])]):
        subject = lab.prepare(scenario(RUNS * 4, model=noisy(tmp_path / "m.onnx", *nodes)))
        assert found(lab, subject) == kinds(lab.run(subject)) == []


@pytest.mark.parametrize(("training", "compared"), [(True, 0), (False, 1)])
def test_dropout_is_random_in_training_mode(lab, tmp_path, training, compared):
    weights = [constant("ratio", 0.5), constant("training", training, bool)]
    nodes = [node("Dropout", ["x", "ratio", "training"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [64])], [tensor("y", [64])], weights)
    subject = lab.prepare(scenario(RUNS, model=model))
    assert subject.setup.sessions[0].outputs_compared == compared and found(lab, subject) == []
