import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.lab import scenario
from support.models import save_model, tensor

from ortstress.cases.contents import private_contents
from ortstress.cases.packing import Packer
from ortstress.cases.record import read_inputs
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.sources import tree_of, variants_of

ITEMS = [np.arange(3, dtype=np.float32), np.ones(2, np.float32)]


@pytest.fixture
def subject(lab, tmp_path):
    """It takes a sequence, from ONNX's test data."""
    (tmp_path / "test_data_set_0").mkdir()
    (tmp_path / "test_data_set_0/input_0.pb").write_bytes(numpy_helper.from_list(ITEMS).SerializeToString())
    nodes = [helper.make_node("ConcatFromSequence", ["items"], ["y"], axis=0)]
    inputs = [helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [tensor("y", None)])
    (tmp_path / "case").mkdir()
    return lab.prepare(scenario(["run"], model=model, samples=f"{tmp_path}/test_data_set_*"))


def test_a_packed_variant_holds_its_inputs_and_the_samples_behind_them(subject, tmp_path):
    case = tmp_path / "case"
    data = Packer().pack(subject, case)
    (tmp_path / "test_data_set_0/input_0.pb").unlink()
    (variant,) = variants_of(tree_of(data, "case"), case / "scenario.yaml")
    np.testing.assert_equal(read_inputs(case, variant)["main"][0], [ITEMS])
    np.testing.assert_equal(InputMaker(variant, "main", subject.models["main"]).make(Recipe(0)), [ITEMS])


def test_a_private_case_holds_neither(subject):
    layout = private_contents(subject).layout
    assert "samples" not in layout.scenario["sessions"]["main"] and layout.parts == []


def test_an_earlier_copy_that_has_been_replaced_is_not_linked(subject, tmp_path):
    packer = Packer()
    packer.pack(subject, tmp_path / "case")
    (tmp_path / "cut.onnx").write_bytes(b"another model")
    (tmp_path / "cut.onnx").replace(tmp_path / "case/session-0/model.onnx")
    packer.pack(subject, tmp_path / "second")
    assert (tmp_path / "second/session-0/model.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()
