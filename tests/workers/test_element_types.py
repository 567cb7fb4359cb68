"""Every kind of input and output, through every step that runs, on both APIs: it works, or is refused up front."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.lab import kinds, scenario
from support.models import save_model, tensor

from ortstress.errors import BadInput
from ortstress.model.tensors import RAW_BITS, STRING, read_arrays

POOL = {"intra_op_num_threads": 2}
STEPS = ["run", "run_iobinding", {"run_async": {"keep": ["inputs", "options"]}}]
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, [4])
# ORT's CPU provider has no kernel for complex numbers or float4.
PLAIN = [kind for kind in range(1, 14) if kind != STRING]
RAW = [kind for kind in RAW_BITS if kind != TensorProto.FLOAT4E2M1]


def refused_steps(lab, model, api):
    """Runs each step that is not refused."""
    refused = []
    for step in STEPS:
        try:
            subject = lab.prepare(scenario([step] * 5, model=model, options=POOL, top={"api": api}))
        except BadInput as error:
            assert "Add `api: c`" in str(error)
            refused.append(step if isinstance(step, str) else "run_async")
            continue
        outcome = lab.run(subject)
        assert not outcome.symptoms, (step, outcome.symptoms)
        assert not subject.setup.faults
    return refused


def casts(path, pairs):
    """One model for many types, since each model costs a set-up."""
    nodes = [helper.make_node("Cast", [f"x{n}"], [f"y{n}"], to=target) for n, (_, target) in enumerate(pairs)]
    inputs = [tensor(f"x{n}", [12], source) for n, (source, _) in enumerate(pairs)]
    outputs = [tensor(f"y{n}", [12], target) for n, (_, target) in enumerate(pairs)]
    return save_model(path, nodes, inputs, outputs, opset=25, ir_version=13)


@pytest.mark.parametrize("api", ["python", "c"])
def test_every_number_type_goes_into_every_step(lab, tmp_path, api):
    model = casts(tmp_path / "m.onnx", [(kind, TensorProto.FLOAT) for kind in PLAIN + RAW])
    assert refused_steps(lab, model, api) == []


@pytest.mark.parametrize(
    ("types", "api", "refused"), [(PLAIN, "python", []), (PLAIN + RAW, "python", ["run_async"]), (PLAIN + RAW, "c", [])]
)
def test_every_number_type_comes_out(lab, tmp_path, types, api, refused):
    model = casts(tmp_path / "m.onnx", [(TensorProto.FLOAT, kind) for kind in types])
    assert refused_steps(lab, model, api) == refused


@pytest.mark.parametrize("api", ["python", "c"])
def test_a_type_that_numpy_lacks_reaches_the_kernel_with_its_value(lab, tmp_path, api):
    model = casts(tmp_path / "m.onnx", [(kind, TensorProto.FLOAT) for kind in RAW])
    hints = {f"x{n}": {"value": 1} for n in range(len(RAW))}
    subject = lab.prepare(scenario(["run"], model=model, inputs=hints, top={"api": api}))
    _, *outputs = read_arrays(f"{subject.input_folders['main']}/reference-0.npz")
    assert np.array_equal(outputs, np.ones((len(RAW), 12)))


def container_model(path, name):
    sequence = helper.make_sequence_type_proto(FLOATS)
    optional = helper.make_optional_type_proto(FLOATS)
    words = helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    strings = helper.make_tensor_type_proto(STRING, [4])
    vectorizer = {"domain": "ai.onnx.ml", "string_vocabulary": ["word0", "word1"]}
    op, attributes, taken, given = {
        "sequence in": ("ConcatFromSequence", {"axis": 0}, sequence, helper.make_tensor_type_proto(1, None)),
        "sequence out": ("SequenceConstruct", {}, FLOATS, sequence),
        "map in": ("DictVectorizer", vectorizer, words, helper.make_tensor_type_proto(1, None)),
        "optional in": ("OptionalHasElement", {}, optional, helper.make_tensor_type_proto(TensorProto.BOOL, [])),
        "string in": ("Shape", {}, strings, helper.make_tensor_type_proto(TensorProto.INT64, [1])),
        "empty optional out": ("Optional", {"type": FLOATS}, FLOATS, optional),
        "string out": ("Cast", {"to": STRING}, FLOATS, strings),
    }[name]
    node = helper.make_node(op, [] if "type" in attributes else ["x"], ["y"], **attributes)
    return save_model(
        path, [node], [helper.make_value_info("x", taken)], [helper.make_value_info("y", given)], opset=18
    )


@pytest.mark.parametrize("api", ["python", "c"])
@pytest.mark.parametrize(
    "name", ["sequence in", "sequence out", "map in", "optional in", "empty optional out", "string in", "string out"]
)
def test_strings_sequences_maps_and_optionals(lab, tmp_path, name, api):
    model = container_model(tmp_path / "m.onnx", name)
    assert refused_steps(lab, model, api) == (
        ["run_iobinding"] if api == "python" and name not in ("sequence out", "string out") else []
    )


def test_an_optional_input_is_also_tried_empty(lab, tmp_path):
    subject = lab.prepare(scenario(["run"] * 5, model=container_model(tmp_path / "m.onnx", "optional in")))
    assert "'x' empty" in subject.setup.sessions[0].shapes and kinds(lab.run(subject)) == []
