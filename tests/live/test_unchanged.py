"""A window changes no answer, and no request is kept while nobody is attached."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.models import one_node, save_model, tensor
from support.operators import build_operators

from ortstress.errors import CannotRun

pytestmark = pytest.mark.slow
DETAILED = {"detail": "detailed"}
ANSWERS = "[other.run(None, {{'x': np.full(1, x, np.float32)}})[0].tolist() for x in {}]"


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    return build_operators("stateful.c", tmp_path_factory.mktemp("stateful"))


def load_custom(keys):
    return (
        f"options = ort.SessionOptions(); options.register_custom_ops_library({keys['custom_ops'][0]!r});"
        f"other = ort.InferenceSession({keys['model']!r}, options)"
    )


def settle(visitor):
    """The visitor's thread attends to its window between two requests."""
    visitor.ask("describe")
    visitor.ask("describe")


def across_a_window(obedient, loading, inputs=(1, 2, -1, -2, 3)):
    """Holds the answers before, in and after a window to those of a program that is not wrapped."""
    bare, wrapped = obedient(wrapped=False), obedient()
    for program in (bare, wrapped):
        assert program.do(f"session = load(); {loading}") is None

    def compare():
        for x in inputs:
            answer = bare.ask(ANSWERS.format([x]))
            assert isinstance(answer, list) and wrapped.ask(ANSWERS.format([x])) == answer
            settle(visitor)

    visitor = wrapped.attach()
    compare()
    visitor.ask("open_window", **DETAILED)
    compare()
    closed = visitor.ask("close_window")
    compare()
    return closed, visitor


@pytest.mark.parametrize("attributes", [{"seed": 7.0}, {}])
def test_a_random_model_is_left_out(obedient, tmp_path, attributes):
    one_node(tmp_path / "random.onnx", "RandomUniformLike", shape=[1], **attributes)
    closed, _ = across_a_window(obedient, "ort.set_seed(3); other = load('random.onnx')")
    assert "past runs: its RandomUniformLike node" in closed["left_out"]["random"] and closed["untraced"] == 5


def test_a_random_model_in_orts_format_is_left_out(obedient, tmp_path):
    one_node(tmp_path / "random.onnx", "RandomNormalLike", shape=[1], seed=1.0)
    loading = "load('random.onnx', optimized_model_filepath='saved.ort'); other = load('saved.ort')"
    assert "RandomNormalLike" in across_a_window(obedient, loading)[0]["left_out"]["saved"]


@pytest.mark.parametrize("operator", ["CountsInKernel", "CountsInLibrary", "CountsNegatives"])
def test_an_operator_that_no_list_names_is_found_to_keep_state(obedient, stateful, operator):
    closed, visitor = across_a_window(obedient, load_custom(stateful(operator)))
    assert "its results depend on its past runs" in closed["left_out"][operator]
    assert (closed["runs"], closed["untraced"], closed["traces"]) == (5, 5, [])
    assert visitor.ask("open_window", **DETAILED)["left_out"] == closed["left_out"]


def test_a_custom_operator_with_no_state_is_traced(obedient, stateful):
    closed, _ = across_a_window(obedient, load_custom(stateful("Steady")))
    (trace,) = closed["traces"]
    names = [event["name"] for event in json.loads(Path(trace["path"]).read_text())]
    assert (closed["left_out"], closed["untraced"], trace["runs"], names.count("model_run")) == ({}, 0, 5, 5)


def test_weights_that_the_program_changed_in_memory_do_not_reach_its_answers(obedient, tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    weight = numpy_helper.from_array(np.ones((1, 4), np.float32), "w")
    save_model(tmp_path / "lent.onnx", nodes, [tensor("x", [1])], [tensor("y", [4])], [weight])
    loading = (
        "w = np.full((1, 4), 2, np.float32); lent = ort.OrtValue.ortvalue_from_numpy(w);"
        "options = ort.SessionOptions(); options.add_initializer('w', lent);"
        "other = ort.InferenceSession('lent.onnx', options); w += 1"  # ORT has packed the old values by now
    )
    assert "another answer" in across_a_window(obedient, loading)[0]["left_out"]["lent"]


def test_a_binding_that_writes_over_its_input_does_so_once_a_run(obedient, tmp_path):
    one_node(tmp_path / "neg.onnx", "Neg")
    program = obedient()
    program.do(
        "session = load('neg.onnx'); state = ort.OrtValue.ortvalue_from_numpy(np.ones(4, np.float32));"
        "binding = session.io_binding(); binding.bind_ortvalue_input('x', state);"
        "binding.bind_ortvalue_output('y', state)"
    )
    visitor = program.attach()
    visitor.ask("open_window", **DETAILED)
    for expected in (-1, 1, -1):
        assert program.ask("session.run_with_iobinding(binding) or float(state.numpy()[0])") == expected
        settle(visitor)
    assert visitor.ask("close_window")["traces"][0]["runs"] == 3


def test_a_session_that_writes_a_compiled_model_gets_no_twin_to_write_it_again(obedient):
    program = obedient()
    program.do(
        "options = ort.SessionOptions(); options.add_session_config_entry('ep.context_enable', '1');"
        "session = ort.InferenceSession('mlp.onnx', options)"
    )
    with pytest.raises(CannotRun, match="would write the compiled model again"):
        program.attach().ask("open_window", **DETAILED)


def test_no_request_is_kept_before_or_after_a_visit(obedient, tmp_path):
    one_node(tmp_path / "neg.onnx", "Neg", shape=["n"])
    program, size = obedient(), 8_000_000
    send = f"session.run(None, {{'x': np.ones({size // 4}, np.float32)}})"
    program.do("import gc, tracemalloc; gc.disable(); session = load('neg.onnx'); tracemalloc.start()")
    assert program.do(send) is None and program.ask("tracemalloc.get_traced_memory()[0]") < size / 2
    visitor = program.attach()
    visitor.ask("start_recording", count=1)
    visitor.ask("open_window", **DETAILED)
    program.do(send)
    assert visitor.ask("close_window")["traces"][0]["runs"] == len(visitor.ask("end_recording")["sessions"]) == 1
    assert program.ask("tracemalloc.get_traced_memory()[0]") < size / 2
