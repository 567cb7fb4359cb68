import pytest
from support.lab import scenario

from ortstress.errors import BadInput


@pytest.mark.parametrize(
    ("session", "message"),
    [
        ({"model": "builtin:mpl"}, "Did you mean 'mlp'"),
        ({"model": "absent.onnx"}, "there is no file"),
        ({"model": __file__}, "not an ONNX model"),
        ({"ignore_outputs": ["Y"]}, "Did you mean 'y'"),
        ({"config": {"k" * 2000: "1"}}, "ORT refuses it"),
        ({"model": "builtin:scatter_add", "inputs": {"indices": {"value": 9}}}, "(?s)serially on 'indices'.*--set"),
    ],
)
def test_a_model_or_input_that_cannot_work_is_bad_input(lab, session, message):
    with pytest.raises(BadInput, match=message):
        lab.prepare(scenario(["run"], **session))
