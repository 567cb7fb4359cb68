import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.models import save_model, tensor
from support.side_files import PLACES, compiled, with_side_files

from ortstress.errors import BadInput
from ortstress.model.outline.chance import drawing_operator
from ortstress.model.outline.reading import read_outline
from ortstress.scenario.model import inspect_model


@pytest.mark.parametrize("place", PLACES)
def test_a_side_file_is_found_wherever_it_is_named_and_counts_in_the_hash(tmp_path, place):
    path, names = with_side_files(tmp_path, place)
    before = inspect_model(path)
    (tmp_path / names[-1]).write_bytes(bytes(17))
    assert before.external_files == names and inspect_model(path).sha256 != before.sha256


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({"embed_mode": 0, "ep_cache_context": "m.bin"}, ("m.bin",)),
        ({"embed_mode": 0, "ep_cache_context": "m.xml"}, ("m.bin", "m.xml")),
        ({"embed_mode": 0, "main_context": 0, "ep_cache_context": "unused.bin"}, ()),
        ({"embed_mode": 1, "ep_cache_context": "m.bin"}, ()),
        ({"ep_cache_context": "m.bin"}, ()),
    ],
)
def test_a_compiled_graphs_binary_is_a_side_file_unless_it_is_embedded(tmp_path, attributes, names):
    for name in ("m.bin", "m.xml"):
        (tmp_path / name).touch()
    assert inspect_model(compiled(tmp_path, **attributes)).external_files == names


@pytest.mark.parametrize(("name", "words"), [("gone.bin", "not beside it"), ("../up.bin", "outside its folder")])
def test_a_side_file_that_cannot_travel_is_named(tmp_path, name, words):
    with pytest.raises(BadInput, match=f"m.onnx needs '{name}'.* {words}"):
        inspect_model(compiled(tmp_path, embed_mode=0, ep_cache_context=name))


def test_a_model_that_is_cut_off_anywhere_raises_nothing(tmp_path):
    content = with_side_files(tmp_path, "subgraph")[0].read_bytes()
    outlines = [read_outline(content[:size]) for size in range(len(content))]
    assert outlines[len(content) // 2] is None and read_outline(content).graph.inputs == ["x"]


@pytest.mark.parametrize(("training", "drawn"), [(None, ""), (False, ""), (True, "Dropout"), ("input", "Dropout")])
def test_a_dropout_draws_unless_training_is_off_for_good(tmp_path, training, drawn):
    node = helper.make_node("Dropout", ["x"] if training is None else ["x", "", "training"], ["y"])
    inputs = [tensor("x", [4]), *([tensor("training", [], TensorProto.BOOL)] if training == "input" else [])]
    weights = [numpy_helper.from_array(np.array(training is True), "training")]
    path = save_model(tmp_path / "m.onnx", [node], inputs, [tensor("y", [4])], weights)
    assert drawing_operator(read_outline(path)) == drawn
