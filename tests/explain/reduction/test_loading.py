import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.lab import scenario
from support.models import tensor
from support.side_files import PLACES, WEIGHT, with_side_files

from ortstress.explain.reduction.cutting import Cutter, bypassed
from ortstress.explain.reduction.loading import load_whole
from ortstress.explain.reduction.substitutes import Substitutes
from ortstress.workers.reference import References

X = np.full(4, 10, np.float32)


@pytest.mark.parametrize("place", PLACES)
def test_a_cut_holds_the_external_data_of_every_place(lab, tmp_path, place):
    path, _ = with_side_files(tmp_path, place)
    cutter = Cutter(load_whole(path))
    model, samples = cutter.cut(range(len(cutter.nodes)), [{"x": X}])
    assert b"side/" not in model.SerializeToString()
    subject = Substitutes(lab.runner, lab.prepare(scenario(["run"], model=str(path))), "main").prepare(model, samples)
    np.testing.assert_array_equal(References(subject.plan.sessions["main"]).expected[0][0][0], X + WEIGHT)


def test_tensors_that_share_a_file_each_get_their_own_part(tmp_path):
    weights = [numpy_helper.from_array(WEIGHT, "a"), numpy_helper.from_array(X, "b")]
    graph = helper.make_graph([helper.make_node("Add", ["a", "b"], ["y"])], "g", [], [tensor("y", [4])], weights)
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = load_whole(tmp_path / "m.onnx").graph.initializer
    np.testing.assert_array_equal([numpy_helper.to_array(each) for each in loaded], [WEIGHT, X])


def test_a_bypass_keeps_sparse_weights(tmp_path):
    model = load_whole(with_side_files(tmp_path, "sparse initializer")[0])
    (kept,) = bypassed(model, model.graph.node[0], "x").graph.sparse_initializer
    np.testing.assert_array_equal(numpy_helper.to_array(kept.values), WEIGHT)
