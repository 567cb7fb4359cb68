"""Windows, listeners and state on a wrapped program."""

import json
import os
from pathlib import Path

import pytest

from ortstress.errors import CannotRun
from ortstress.live.client import Attachment
from ortstress.live.wrap import room
from ortstress.scenario.builtin import build_model

pytestmark = pytest.mark.slow
DETAILED = {"detail": "detailed"}
TWINS = "sum(type(each).__name__ == 'Twin' for each in __import__('gc').get_objects())"

EVERY_WAY = """
x = np.ones((1, 16), np.float32)
answers = [cached(None, {"x": x})[0]]
answers.append(session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x)})[0].numpy())
binding.bind_cpu_input("x", x)
binding.bind_output("y")
session.run_with_iobinding(binding)
answers.append(binding.copy_outputs_to_cpu()[0])
done, feed = threading.Event(), {"x": x}
session.run_async(None, feed, callback=lambda outputs, *_: (answers.append(outputs[0]), done.set()), user_data=None)
done.wait()
answer = [each.tolist() for each in answers]
"""


def events_in(trace):
    return json.loads(Path(trace["path"]).read_text())


def runs_in(trace):
    return sum(event["name"] == "model_run" for event in events_in(trace))


@pytest.mark.parametrize("version", [None, pytest.param("1.16.3", marks=pytest.mark.releases)])
def test_a_window_traces_every_way_to_run_on_the_model_that_was_loaded(obedient, release, version, tmp_path):
    program = obedient(release(version)) if version else obedient()
    program.do("session = load(); cached = session.run; binding = session.io_binding()")
    before, visitor = program.do(EVERY_WAY), program.attach()
    (tmp_path / "mlp.onnx").write_bytes(build_model("identity").SerializeToString())
    assert visitor.ask("state")["sessions"][0]["model_has_changed"]
    visitor.ask("open_window", **DETAILED)
    assert program.do(EVERY_WAY) == before and len(before) == 4
    closed = visitor.ask("close_window")
    assert (closed["runs"], closed["untraced"], runs_in(closed["traces"][0])) == (4, 0, 4)
    assert program.do(EVERY_WAY) == before and program.ask(TWINS) == 0


@pytest.mark.parametrize("has_run", [True, False])
def test_a_window_ends_at_its_bound(obedient, has_run):
    program = obedient()
    program.do("session = load(); run()" if has_run else "session = load()")
    visitor = program.attach()
    visitor.ask("open_window", max_events=60, **DETAILED)
    while not any(event["event"] == "window_full" for event in program.events):
        program.do("run(50)")
        visitor.follow(0)
    assert program.ask(TWINS) == 0
    closed = visitor.ask("close_window")
    assert closed["full"] and 60 <= len(events_in(closed["traces"][0])) < 70


def test_a_listener_that_vanishes_closes_its_window_and_leaves_no_file(program, tmp_path):
    first, second = program.attach(), program.attach()
    first.ask("open_window", **DETAILED)
    with pytest.raises(CannotRun, match="another listener has a detailed window"):
        second.ask("open_window", **DETAILED)
    scratch = first._scratch
    assert program.ask(TWINS) == 1 and os.listdir(scratch)
    first._socket.close()
    while scratch.exists():
        program.do("run()")
    assert program.ask(TWINS) == 0
    assert second.ask("open_window", **DETAILED)["left_out"] == {}


def test_a_session_that_profiles_itself_keeps_its_runs_and_they_count_as_untraced(program):
    program.do("other, session = session, load(enable_profiling=True)")
    visitor = program.attach()
    assert "enable_profiling" in visitor.ask("open_window", **DETAILED)["left_out"]["mlp-2"]
    program.do("run(3)")
    assert visitor.ask("close_window")["untraced"] == 3
    assert program.ask("open(session.end_profiling()).read().count('model_run')") == 3


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ("_providers = ['WebGpuExecutionProvider']", "on WebGPU"),
        ("_provider_options = {'CUDAExecutionProvider': {'enable_cuda_graph': '1'}}", "captures a graph"),
    ],
)
def test_a_session_that_a_twin_could_crash_gets_none(program, claim, reason):
    program.do(f"session.{claim}")
    with pytest.raises(CannotRun, match=reason):
        program.attach().ask("open_window", **DETAILED)


def test_a_twin_has_the_custom_operators_and_state_has_the_config(program, planted):
    keys = planted("Leak", fixed=True)
    program.do(
        f"options = ort.SessionOptions(); options.register_custom_ops_library({keys['custom_ops'][0]!r});"
        "options.add_session_config_entry('session.disable_prepacking', '1');"
        f"session = ort.InferenceSession({keys['model']!r}, options)"
    )
    visitor = program.attach()
    (state,) = visitor.ask("state")["sessions"]
    assert (state["config"], state["custom_ops"]) == ({"session.disable_prepacking": "1"}, keys["custom_ops"])
    assert visitor.ask("open_window", **DETAILED)["left_out"] == {}


def test_each_listener_has_its_own_level_and_keywords(program):
    heard = {"quiet": [], "loud": []}
    with Attachment(program.pid, heard["quiet"].append) as quiet, Attachment(program.pid, heard["loud"].append) as loud:
        quiet.ask("listen", level=1, keywords=["session", "run"])
        loud.ask("listen", level=0, keywords=["run"])
        program.do("run(2); load()")
        for each in (quiet, loud):
            each.ask("open_window")  # which first tells of the runs so far
            each.ask("close_window")
    assert [event["event"] for event in heard["quiet"]] == ["session_created", "session_dropped"]
    assert [event["event"] for event in heard["loud"]] == ["run", "run"]


def test_a_listener_that_never_reads_and_talks_nonsense_stalls_nothing(program):
    deaf, other = program.attach(), program.attach()
    deaf.ask("listen", level=0)
    deaf._socket.sendall(b'not json\n[]\n{"do": "close_window"}\n' + b'{"do": "state"}\n' * 2000)
    other.ask("open_window")
    program.do("run(3000)")
    assert other.ask("close_window")["runs"] == 3000


def test_a_window_is_refused_where_there_is_no_memory_for_it(tmp_path):
    room.require_room(1 << 20, 0, 1000, tmp_path)
    with pytest.raises(CannotRun, match="MB of memory"):
        room.require_room(1 << 20, 1 << 50, 1000, tmp_path)
