import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ortstress.explain.reduction.disguise import CannotDisguise, Disguise

WEIGHTS = np.linspace(1, 2, 12, dtype=np.float32).reshape(6, 2)


def secret_model():
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17], producer_name: "secret", metadata_props: ["secret": "1"]>
    secret (int64[secret_length] secret_ids) => (float[secret_size] secret_answer) <int64[1] secret_shape = {-1}> {
        [secret_node] secret_rows = Gather(secret_table, secret_ids)
        secret_answer = Reshape(secret_rows, secret_shape)
    }
    """)
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "secret_table"))
    model.graph.node[0].doc_string = model.graph.input[0].doc_string = "secret"
    return model


def test_no_name_or_weight_is_left():
    written = Disguise().model(secret_model()).SerializeToString()
    assert b"secret" not in written
    assert not any(row.tobytes() in written for row in WEIGHTS)


def test_the_disguised_model_runs_on_the_disguised_inputs():
    disguise, ids = Disguise(), np.array([0, 5, 2, 2, 1, 4])
    model, [[random_ids]] = disguise.model(secret_model()), disguise.samples([[ids]])
    assert random_ids.tolist() != ids.tolist()
    assert ReferenceEvaluator(model).run(None, {model.graph.input[0].name: random_ids})[0].shape == (12,)


def test_a_vocabulary_cannot_be_disguised():
    model = secret_model()
    model.graph.node[0].attribute.append(helper.make_attribute("words", ["alice", "bob"]))
    with pytest.raises(CannotDisguise, match="words"):
        Disguise().model(model)
