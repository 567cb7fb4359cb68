"""Windows and recordings have a model's side files, and a recording has its provider's options."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from support.environments import environment_with, extra
from support.graphs import large_download
from support.models import one_node
from support.side_files import WEIGHT, with_side_files

from ortstress.cli.attach_windows import WindowTraces
from ortstress.cli.recording import write_recording
from ortstress.scenario.model import inspect_model

pytestmark = pytest.mark.slow
DETAILED = {"detail": "detailed"}
ADDED = "session.run(None, {'x': np.zeros(4, np.float32)})[0].tolist()"

ON_QNN = """
import onnxruntime_qnn as plugin
ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())

def on_qnn(model, **config):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    options.add_provider_for_devices(devices[:1], {"backend_path": plugin.get_qnn_htp_path(), "vtcm_mb": "2"})
    return ort.InferenceSession(model, options)
"""
# QNN prints to standard output, which carries the obedient program's answers.
QUIET = "sys.stdout = os.fdopen(os.dup(1), 'w'); os.dup2(2, 1)"


def take(program, request, out):
    """A window and a recording of one request. Returns the answer, the closed window and the saved recording."""
    visitor = program.attach()
    visitor.ask("start_recording", count=1)
    visitor.ask("open_window", **DETAILED)
    answer = program.ask(request)
    out.mkdir()
    return answer, visitor.ask("close_window"), write_recording(visitor.ask("end_recording")["sessions"], 1, out)


@pytest.mark.parametrize("place", ["sparse initializer", "attribute", "subgraph", "function"])
def test_side_files_that_have_since_been_deleted_reach_a_window_and_a_recording(obedient, tmp_path, place):
    with_side_files(tmp_path, place)
    program = obedient()
    assert program.do("session = load('m.onnx')") is None
    shutil.rmtree(tmp_path / "side")
    answer, closed, _ = take(program, ADDED, tmp_path / "out")
    assert answer == WEIGHT.tolist() and closed["traces"][0]["runs"] == 1
    recorded = ort.InferenceSession(tmp_path / "out/m/model/m.onnx")
    assert recorded.run(None, {"x": np.zeros(4, np.float32)})[0].tolist() == answer


def test_weights_in_a_folder_that_the_config_names_are_recorded_beside_the_model(obedient, tmp_path):
    (tmp_path / "weights").mkdir()
    path, names = with_side_files(tmp_path / "weights", "initializer")
    path.rename(tmp_path / "m.onnx")
    program, key = obedient(), "session.model_external_initializers_file_folder_path"
    program.do(
        f"options = ort.SessionOptions(); options.add_session_config_entry({key!r}, os.path.abspath('weights'));"
        "options.add_free_dimension_override_by_name('batch', 1); session = ort.InferenceSession('m.onnx', options)"
    )
    answer, closed, saved = take(program, ADDED, tmp_path / "out")
    assert answer == WEIGHT.tolist() and closed["traces"][0]["runs"] == 1
    assert inspect_model(tmp_path / "out/m/model/m.onnx").external_files == names
    scenario = Path(saved["scenario"]).read_text()
    assert key not in scenario and "# m: not kept: the override of the free dimension batch by 1." in scenario


@large_download
def test_a_model_compiled_by_a_plugin_keeps_its_binary_and_its_options(obedient, tmp_path):
    python = environment_with("qnn", extra("qnn")) / "bin" / "python"
    one_node(tmp_path / "relu.onnx", "Relu", shape=[1, 16])
    compiling = "on_qnn('relu.onnx', **{'ep.context_enable': '1', 'ep.context_file_path': 'compiled.onnx'})"
    subprocess.run([python, "-c", f"import onnxruntime as ort\n{ON_QNN}\n{compiling}"], cwd=tmp_path, check=True)
    (binary,) = inspect_model(tmp_path / "compiled.onnx").external_files
    program = obedient(python)
    assert program.do(f"{QUIET}\n{ON_QNN}\nsession = on_qnn('compiled.onnx')") is None
    before = program.ask("run()")
    (tmp_path / binary).unlink()
    answer, closed, saved = take(program, "run()", tmp_path / "out")
    assert answer == before and closed["traces"][0]["runs"] == 1, closed
    assert inspect_model(tmp_path / "out/compiled/model/compiled.onnx").external_files == (binary,)
    assert "vtcm_mb: '2'" in Path(saved["scenario"]).read_text()
    assert "provider: QNNExecutionProvider" in Path(saved["scenario"]).read_text() and not saved["not_kept"]


@large_download
def test_a_window_turns_qnns_own_profiling_on_and_off_again(obedient, tmp_path):
    program = obedient(environment_with("qnn", extra("qnn")) / "bin" / "python")
    one_node(tmp_path / "relu.onnx", "Relu", shape=[1, 16])
    assert program.do(f"{QUIET}\n{ON_QNN}\nsession = on_qnn('relu.onnx')") is None
    before, visitor, seen = program.ask("run()"), program.attach(), {}
    for detail in ("basic", "detailed"):
        visitor.ask("open_window", detail=detail)
        assert program.ask("run(3)") == before
        closed = visitor.ask("close_window")
        written = Path(closed["traces"][0]["provider_profile"])
        WindowTraces(None, None).take(closed)
        seen[detail] = closed["traces"][0]["accelerator"]
        assert closed["runs"] == 3 and seen[detail]["complete"] and len(seen[detail]["run_us"]) == 3
        written.unlink()
        assert program.ask("run()") == before and not written.exists()
    assert not seen["basic"]["nodes"] and any(node["cycles_per_run"] for node in seen["detailed"]["nodes"])
