"""The inputs that set-up ends up with, and the gaps that they leave."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.lab import kinds, scenario
from support.models import one_node, save_model, tensor

from ortstress.errors import BadInput
from ortstress.model.tensors import read_arrays

node = helper.make_node
RUNS, POOL = ["run"] * 4, {"intra_op_num_threads": 2}


def record(subject):
    return subject.setup.sessions[0]


def gaps(subject):
    return [gap.kind for gap in record(subject).gaps]


def inputs_of(subject):
    plan = subject.plan.sessions["main"]
    return [read_arrays(f"{plan.folder}/inputs-{number}.npz") for number in range(plan.input_count)]


def constant(name, value):
    return numpy_helper.from_array(np.array(value), name)


def test_a_lone_sample_gives_others_of_other_values_and_shapes(lab, tmp_path):
    sample = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez(tmp_path / "only.npz", x=sample)
    model = one_node(tmp_path / "m.onnx", "Neg", shape=["batch", "length"])
    subject = lab.prepare(scenario(RUNS, model=model, samples=str(tmp_path / "only.npz")))
    arrays = [x for (x,) in inputs_of(subject)]
    assert np.array_equal(arrays[0], sample) and record(subject).distinct_inputs == 4
    assert len({x.shape for x in arrays}) == 2 and "derived" in lab.notes[-1]


def test_what_the_model_refuses_of_a_derived_input_is_left_as_it_was(lab, tmp_path):
    np.savez(tmp_path / "only.npz", x=np.arange(6.0), shape=[2, 3])
    inputs = [tensor("x", ["n"]), tensor("shape", [2], TensorProto.INT64)]
    model = save_model(tmp_path / "m.onnx", [node("Reshape", ["x", "shape"], ["y"])], inputs, [tensor("y", None)])
    sets = inputs_of(lab.prepare(scenario(RUNS, model=model, samples=str(tmp_path / "only.npz"))))
    assert len(sets) == 4 and all(x.shape == (6,) and shape.tolist() == [2, 3] for x, shape in sets)


def test_a_file_beside_generated_inputs_is_varied_too(lab, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(4))
    model = save_model(
        tmp_path / "m.onnx", [node("Add", ["a", "b"], ["y"])], [tensor("a", [4]), tensor("b", [4])], [tensor("y", [4])]
    )
    sets = inputs_of(lab.prepare(scenario(RUNS, model=model, inputs={"a": {"file": str(tmp_path / "a.npy")}})))
    assert len({a.tobytes() for a, _ in sets}) == 4


def test_two_samples_are_used_as_they_are(lab, tmp_path):
    for number in range(2):
        np.savez(tmp_path / f"{number}.npz", x=np.full(4, number))
    subject = lab.prepare(scenario(RUNS, model=one_node(tmp_path / "m.onnx", "Neg"), samples=f"{tmp_path}/*.npz"))
    assert [x.tolist() for (x,) in inputs_of(subject)] == [[0] * 4, [1] * 4] and gaps(subject) == []


def test_a_sample_that_the_model_refuses_is_named(lab, tmp_path):
    np.savez(tmp_path / "bad.npz", indices=[[9]], values=[1.0])
    with pytest.raises(BadInput, match=r"(?s)fails even serially on .*bad\.npz: 'indices'.*--samples"):
        lab.prepare(scenario(RUNS, model="builtin:scatter_add", samples=str(tmp_path / "bad.npz")))


@pytest.mark.parametrize("op", ["Log", "Acosh"])
def test_another_range_is_tried_when_answers_are_nan(lab, tmp_path, op):
    subject = lab.prepare(scenario(RUNS, model=one_node(tmp_path / "m.onnx", op)))
    assert gaps(subject) == [] and all((x > 0).all() for (x,) in inputs_of(subject))


def test_nan_within_the_users_own_range_is_a_gap(lab, tmp_path):
    session = {"model": one_node(tmp_path / "m.onnx", "Log"), "inputs": {"x": {"low": -2, "high": -1}}}
    (gap,) = record(lab.prepare(scenario(RUNS, **session))).gaps
    assert gap.kind == "answers_all_alike" and "only NaN" in gap.message


def test_an_answer_that_no_input_changes_is_a_gap(lab, tmp_path):
    model = save_model(
        tmp_path / "m.onnx", [node("Sub", ["x", "x"], ["y"])], [tensor("x", ["n"])], [tensor("y", ["n"])]
    )
    assert gaps(lab.prepare(scenario(RUNS, model=model))) == ["answers_all_alike"]


def test_other_sizes_are_tried_when_the_usual_ones_are_refused(lab, tmp_path):
    nodes, weights = [node("Reshape", ["x", "frames"], ["y"])], [constant("frames", [-1, 256])]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [None, None])], [tensor("y", None)], weights)
    assert all(x.size % 256 == 0 for (x,) in inputs_of(lab.prepare(scenario(RUNS, model=model))))


def two_rates(path):
    fast, slow = (helper.make_graph([node(op, ["x"], [op])], op, [], [tensor(op, [4])]) for op in ("Neg", "Abs"))
    nodes = [
        node("Equal", ["rate", "high"], ["is_high"]),
        node("If", ["is_high"], ["y"], "pick", then_branch=fast, else_branch=slow),
    ]
    inputs = [tensor("x", [4]), tensor("rate", [], TensorProto.INT64)]
    return save_model(path, nodes, inputs, [tensor("y", [4])], [constant("high", 44100)])


def test_an_input_takes_the_constant_that_it_is_compared_with(lab, tmp_path):
    subject = lab.prepare(scenario(RUNS, model=two_rates(tmp_path / "m.onnx")))
    assert [rate for _, rate in inputs_of(subject)].count(44100) == 2
    assert record(subject).nodes_run == record(subject).nodes == 4 and gaps(subject) == []


def test_a_branch_that_the_users_choices_miss_is_a_gap(lab, tmp_path):
    subject = lab.prepare(scenario(RUNS, model=two_rates(tmp_path / "m.onnx"), inputs={"rate": {"choices": [8, 16]}}))
    assert [rate for _, rate in inputs_of(subject)] == [8, 16, 8, 16] and record(subject).nodes_run == 3
    assert "then_branch of If node 'pick'" in record(subject).gaps[0].message


def test_an_open_size_grows_until_the_pool_splits_the_work(lab):
    subject = lab.prepare(scenario(RUNS, model="builtin:scatter_add", options=POOL))
    assert record(subject).pool_used and len(inputs_of(subject)[-1][1]) > 100_000


def test_indices_that_must_be_unique_are_not_made_to_collide_in_a_pool(lab, tmp_path):
    inputs = [tensor("rows", [4]), tensor("at", ["n", 1], TensorProto.INT64), tensor("new", ["n"])]
    model = save_model(
        tmp_path / "m.onnx", [node("ScatterND", ["rows", "at", "new"], ["y"])], inputs, [tensor("y", [4])]
    )
    assert gaps(lab.prepare(scenario(RUNS, model=model, options=POOL))) == ["pool_not_used"]


def test_a_size_that_the_user_gave_does_not_grow_and_an_idle_pool_is_a_gap(lab):
    subject = lab.prepare(scenario(RUNS, model="builtin:scatter_add", options=POOL, dims={"updates": 3}))
    assert {len(values) for _, values in inputs_of(subject)} == {3} and gaps(subject) == ["pool_not_used"]


def test_a_model_in_orts_own_format_is_tested(lab, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(two_rates(tmp_path / "m.onnx"), options, ["CPUExecutionProvider"])
    subject = lab.prepare(scenario(RUNS, model=str(tmp_path / "m.ort")))
    assert kinds(lab.run(subject)) == [] and 44100 in [rate for _, rate in inputs_of(subject)]
    assert gaps(subject) == ["nodes_not_run"]
