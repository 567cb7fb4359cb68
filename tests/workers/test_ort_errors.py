"""Which exceptions in a step are ORT's failures, and which are mistakes of ours."""

import threading

import numpy as np
import onnxruntime as ort
import pytest

from ortstress.scenario.builtin import build_model
from ortstress.workers.drivers.base import is_from_ort


@pytest.fixture(scope="module")
def session():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(build_model("tiny").SerializeToString(), options, providers=["CPUExecutionProvider"])


def test_a_cpp_exception_that_arrives_as_a_builtin_one_is_orts():
    with pytest.raises(MemoryError) as raised:
        ort.OrtValue.ortvalue_from_shape_and_type([1 << 50], np.float32)
    assert is_from_ort(raised.value)


def test_a_runtime_error_from_the_binding_is_orts(session):
    with pytest.raises(RuntimeError) as raised:
        session.run_with_iobinding(session.io_binding())
    assert is_from_ort(raised.value)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda session: session.run(None, {}),
        lambda session: session.run(5, {"x": np.ones((1, 16), np.float32)}),
        lambda session: session.get_inputs()[7],
        lambda session: int("x"),
        lambda session: np.ones(1 << 50),
        lambda session: threading.Lock().release(),
    ],
    ids=["missing input", "wrong argument type", "our index", "our value", "our memory", "our RuntimeError"],
)
def test_our_own_mistakes_are_not_orts(session, mistake):
    with pytest.raises((ValueError, TypeError, IndexError, MemoryError, RuntimeError)) as raised:
        mistake(session)
    assert not is_from_ort(raised.value)
