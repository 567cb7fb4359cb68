"""ProfiledSession in the place of InferenceSession."""

import contextlib
import gc
import inspect
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from support.lab import ROOT
from support.models import one_node, save_model, tensor
from support.operators import build_operators

from ortstress import OrtStressError, ProfiledSession
from ortstress.profiling import held
from ortstress.profiling.twins import WARM_UP_RUNS, Twin

pytestmark = pytest.mark.slow
SIZE = 1024
FEED = {"x": np.ones(SIZE, np.float32)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adds(amount, external=False):
    weight = numpy_helper.from_array(np.full(SIZE, amount, np.float32), "w")
    saving = {"save_as_external_data": True, "location": "weights.bin"} if external else {}
    node = helper.make_node("Add", ["x", "w"], ["y"], name="add")
    return save_model("m.onnx", [node], [tensor("x", [SIZE])], [tensor("y", [SIZE])], [weight], **saving)


def added(session):
    return session.run(None, FEED)[0][0] - 1


def runs_in(path):
    return sum(event["name"] == "model_run" for event in json.loads(Path(path).read_text()))


def rewrite(new, old):
    old.write_bytes(new.read_bytes())


CHANGES = {"rewritten": rewrite, "replaced": os.replace, "deleted": lambda new, old: old.unlink()}


def change_model(change, external):
    os.mkdir("new")
    with contextlib.chdir("new"):
        adds(50, external)
    for file in list(Path("new").iterdir()):
        CHANGES[change](file, Path(file.name))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_window_serves_the_model_that_was_loaded(change, external):
    session = ProfiledSession(adds(2, external=external))
    change_model(change, external)
    session.start_profiling()
    assert added(session) == 2
    assert runs_in(session.end_profiling()) == 1
    session.set_providers(["CPUExecutionProvider"])
    assert added(session) == 2


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_model_too_large_to_copy_is_held_open(change, monkeypatch):
    monkeypatch.setattr(held, "MAX_COPIED_BYTES", 0)
    session = ProfiledSession(adds(2, external=True))
    change_model(change, external=True)
    session.start_profiling()
    assert added(session) == 2


def test_a_model_too_large_to_copy_gets_no_window_once_it_is_rewritten(monkeypatch):
    monkeypatch.setattr(held, "MAX_COPIED_BYTES", 0)
    path = adds(2)
    os.utime(path, (0, 0))
    session = ProfiledSession(path)
    change_model("rewritten", external=False)
    with pytest.raises(OrtStressError, match=r"m\.onnx has changed since it was loaded"):
        session.start_profiling()
    assert added(session) == 2


def test_a_new_session_of_a_changed_file_is_the_new_model():
    path = adds(2)
    os.utime(path, (0, 0))
    first = ProfiledSession(path)
    second = ProfiledSession(adds(3))
    first.start_profiling(), second.start_profiling()
    assert (added(first), added(second)) == (2, 3)


def test_options_that_change_later_do_not_reach_a_twin():
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    session = ProfiledSession(adds(2), options)
    os.unlink("optimised.onnx")
    other = ort.OrtValue.ortvalue_from_numpy(np.zeros(SIZE, np.float32))
    options.add_initializer("w", other)
    session.start_profiling()
    assert added(session) == 2 and not Path("optimised.onnx").exists()


def test_a_twin_has_the_sessions_custom_operators(planted):
    keys, options = planted("Leak", fixed=True), ort.SessionOptions()
    options.register_custom_ops_library(keys["custom_ops"][0])
    session = ProfiledSession(keys["model"], options)
    session.start_profiling()
    session.run(None, {"x": np.ones(1, np.float32)})
    path = session.end_profiling()
    assert runs_in(path) == 1 and os.listdir() == [path]


def test_a_random_model_takes_no_window_and_draws_on_undisturbed():
    path = one_node("random.onnx", "RandomUniformLike", shape=[SIZE], seed=7.0)
    session, plain = ProfiledSession(path), ort.InferenceSession(path)
    assert added(session) == added(plain)
    with pytest.raises(OrtStressError, match=r"random\.onnx cannot take a window: .* past runs.* enable_profiling"):
        session.start_profiling()
    assert added(session) == added(plain)


def test_a_twin_that_answers_one_request_in_two_ways_serves_none(tmp_path):
    keys, options = build_operators("stateful.c", tmp_path)("CountsInKernel"), ort.SessionOptions()
    options.register_custom_ops_library(keys["custom_ops"][0])
    session, feed = ProfiledSession(keys["model"], options), {"x": np.zeros(1, np.float32)}
    assert session.run(None, feed) == [0]
    with pytest.raises(OrtStressError, match="two different answers"):
        session.start_profiling()
    assert session.run(None, feed) == [1]


def test_it_has_every_method_with_orts_parameters():
    assert isinstance(ProfiledSession(adds(2)), ort.InferenceSession)
    for name, method in inspect.getmembers(ort.InferenceSession, inspect.isfunction):
        if not name.startswith("_"):
            ours = inspect.signature(getattr(ProfiledSession, name))
            assert list(ours.parameters) == list(inspect.signature(method).parameters), name


def test_a_missing_model_raises_orts_own_error():
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.NoSuchFile, match=r"none\.onnx"):
        ProfiledSession("none.onnx")


def test_a_twin_is_warm_before_it_serves_and_its_trace_does_not_show_that(monkeypatch):
    session, seen, run = ProfiledSession(adds(2)), [], Twin.run
    added(session)
    monkeypatch.setattr(Twin, "run", lambda *arguments: (seen.append(1), run(*arguments))[1])
    for runs in (0, 3):
        seen.clear()
        session.start_profiling()
        assert 0 < len(seen) <= WARM_UP_RUNS
        assert [added(session) for _ in range(runs)] == [2] * runs
        assert runs_in(session.end_profiling()) == runs


def test_a_binding_that_cannot_move_runs_untraced_and_is_counted(monkeypatch):
    monkeypatch.setattr(Twin, "is_on_cpu", False)
    session = ProfiledSession(adds(2))
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_output("y")
    session.start_profiling()
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0][0] == 3
    assert (runs_in(session.end_profiling()), session.untraced_runs) == (0, 1)


def test_a_binding_outlives_set_providers_and_the_window_it_was_made_in():
    session = ProfiledSession(adds(2))
    bindings = [session.io_binding()]
    session.start_profiling()
    with session.lease() as twin:
        bindings.append(twin.io_binding())
    session.set_providers(["CPUExecutionProvider"])
    for binding in bindings:
        binding.bind_cpu_input("x", FEED["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0][0] == 3


def test_set_providers_ends_a_window_and_keeps_its_trace():
    session = ProfiledSession(adds(2))
    session.start_profiling()
    added(session)
    session.set_providers(["CPUExecutionProvider"])
    added(session)
    assert runs_in(session.end_profiling()) == 1


def test_dropping_it_frees_the_model_without_the_collector():
    gc.disable()
    try:
        session = ProfiledSession(adds(2))
        added(session)
        session.start_profiling()
        with session.lease() as twin:
            references = [weakref.ref(each) for each in (session, session._session, twin)]
        del session, twin
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
    assert [runs_in(path) for path in Path().glob("*.json")] == [0]


EVERY_WAY = """
import json, sys, threading
import numpy as np
import ortstress
assert "onnxruntime" not in sys.modules
import onnxruntime as ort
ort.InferenceSession = ortstress.ProfiledSession
options = ort.SessionOptions()
options.intra_op_num_threads = 2
session = ort.InferenceSession("m.onnx", options, providers=["CPUExecutionProvider"])
x = np.ones(1024, np.float32)
bindings = [session.io_binding(), ort.IOBinding(session)]
for binding in bindings:
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")

def run_every_way():
    answers = [session.run(None, {"x": x})[0]]
    answers.append(session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x)})[0].numpy())
    for binding in bindings:
        session.run_with_iobinding(binding)
        answers.append(binding.copy_outputs_to_cpu()[0])
    done = threading.Event()
    session.run_async(None, {"x": x}, lambda outputs, data, error: (answers.append(outputs[0]), done.set()), None)
    done.wait()
    assert [answer[0] for answer in answers] == [3] * 5

run_every_way()
session.start_profiling()
run_every_way()
events = json.load(open(session.end_profiling()))
run_every_way()
assert session._model_path == "m.onnx" and session.get_modelmeta().graph_name == "test"
session.close()
print(sum(event["name"] == "model_run" for event in events))
"""


@pytest.mark.parametrize("version", [None, pytest.param("1.16.3", marks=pytest.mark.releases)])
def test_assigned_over_inference_session_it_traces_every_way_to_run(version, release):
    adds(2)
    python = release(version) if version else sys.executable
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([python, "-c", EVERY_WAY], env=environment, text=True, timeout=60) == "5\n"
