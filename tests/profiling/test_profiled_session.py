import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from ortstress import ProfiledSession, ProfilingConfig
from ortstress.scenario.builtin import build_model

MODEL = build_model("mlp").SerializeToString()
FEED = {"x": np.ones((1, 16), np.float32)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def options(**settings):
    made = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, **settings}.items():
        setattr(made, name, value)
    return made


def runs_in(path):
    return sum(event["name"] == "model_run" for event in json.loads(Path(path).read_text()))


def run(session, times=1):
    for _ in range(times):
        session.run(None, FEED)


@pytest.mark.filterwarnings("ignore:profiling is already on")
@pytest.mark.parametrize("guard", ["none", "double_checked", "drain"])
@pytest.mark.parametrize(("enabled", "start", "end"), list(itertools.product([False, True], repeat=3)))
def test_the_trace_covers_what_the_table_says(guard, enabled, start, end):
    # 1, 2 and 4 runs in the three phases, so the count says which were traced.
    with ProfiledSession(MODEL, options(enable_profiling=enabled), guard=guard) as session:
        run(session, 1)
        assert not start or session.start_profiling() is not enabled
        run(session, 2)
        returned = session.end_profiling() if end else ""
        run(session, 4)
    expected = (1 * enabled + 2 + 4 * (not end)) if enabled or start else None
    files = list(Path().iterdir())
    assert [runs_in(file) for file in files] == ([expected] if expected else [])
    assert all(file.name.startswith("onnxruntime_profile_") for file in files)
    assert returned == (files[0].name if end and expected else "")


def test_a_second_start_warns_and_changes_nothing():
    session = ProfiledSession(MODEL, options())
    session.start_profiling("first")
    run(session)
    with pytest.warns(UserWarning, match="already on"):
        session.start_profiling("second")
    path = session.end_profiling()
    assert path.startswith("first") and runs_in(path) == 1
    assert session.end_profiling() == ""


def test_windows_in_quick_succession_keep_their_own_files():
    session, paths = ProfiledSession(MODEL, options()), []
    for count in range(1, 9):
        session.start_profiling()
        run(session, count)
        paths.append(session.end_profiling())
    assert [runs_in(path) for path in paths] == list(range(1, 9))


def test_the_callers_options_are_left_as_they_were():
    mine = options(profile_file_prefix="mine")
    ProfiledSession(MODEL, mine).start_profiling()
    assert (mine.enable_profiling, mine.profile_file_prefix) == (False, "mine")


@pytest.mark.parametrize("enabled", [False, True])
def test_drain_waits_for_the_run_in_its_window_and_no_later_one(enabled):
    session = ProfiledSession(MODEL, options(enable_profiling=enabled))
    if not enabled:
        session.start_profiling()
    paths, epoch = [], session._guard._epoch
    ender = threading.Thread(target=lambda: paths.append(session.end_profiling()))
    late = threading.Thread(target=run, args=(session,))
    with session.lease() as leased:  # 1. a run enters the window
        ender.start()  # 2. the end begins to wait
        while epoch.drained is None:
            ender.join(0.001)
        late.start()  # 3. another run arrives
        leased.run(None, FEED)  # 4. the first run finishes
        assert not paths
    ender.join(), late.join()
    assert runs_in(paths[0]) == 1


def test_an_asynchronous_run_is_whole_in_its_window():
    session, results = ProfiledSession(MODEL, options(intra_op_num_threads=2)), []
    session.start_profiling()
    session.run_async(None, FEED, lambda outputs, data, error: results.append((data, error)), "mine")
    assert runs_in(session.end_profiling()) == 1
    assert results == [("mine", "")]


def test_a_builds_own_start_profiling_is_preferred(monkeypatch):
    prefixes = []
    monkeypatch.setattr(ort.InferenceSession, "start_profiling", lambda self, prefix: prefixes.append(prefix), False)
    session = ProfiledSession(MODEL, options())
    with session.lease() as before:
        pass
    session.start_profiling("own")
    with session.lease() as after:
        assert after is before
    assert len(prefixes) == 1 and prefixes[0].startswith("own")


def test_misuse_is_named():
    with pytest.raises(ValueError, match="Did you mean 'drain'"):
        ProfiledSession(MODEL, guard="drian")
    session = ProfiledSession(MODEL, options())
    assert [each.name for each in session.get_inputs()] == ["x"]
    with pytest.raises(OSError, match="cannot write a trace in 'missing'"):
        session.start_profiling("missing/trace")
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        run(session)


def statistics_of(model=MODEL, **settings):
    session = ProfiledSession(model, options(), config=ProfilingConfig(**{"enabled": True, **settings}))
    session.start_profiling()
    for number in range(200):
        session.run(None, {"x": np.ones((1 + number % 2, 16), np.float32)})
    session.end_profiling()
    return session.statistics()


def test_statistics_by_default():
    found = statistics_of()
    assert (found["runs"], found["sampled_runs"], found["overflow"], found["tags"]) == (200, 200, 0, {})
    assert {(row["count"], row["samples"]) for row in found["operations"]} == {(200, 200)}
    assert found["operations"][0]["memory"]["mean_output_bytes"] == pytest.approx(96)
    assert "by_input_shape" not in found["operations"][0]


@pytest.mark.parametrize(
    ("settings", "shows"),
    [
        ({"enabled": False}, lambda found: found is None),
        ({"sampling_rate": 0.25}, lambda found: 20 < found["operations"][0]["count"] == found["sampled_runs"] < 80),
        ({"reservoir_size": 7}, lambda found: found["operations"][0]["samples"] == 7),
        ({"max_operations": 1}, lambda found: (len(found["operations"]), found["overflow"]) == (1, 600)),
        ({"track_allocations": False}, lambda found: "memory" not in found["operations"][0]),
        ({"measure_memory": False}, lambda found: "memory" not in found["operations"][0]),
        ({"track_call_hierarchy": False}, lambda found: "call_tree" not in found),
        ({"trace_execution": False}, lambda found: "call_tree" not in found),
        ({"detailed_timing": True}, lambda found: len(found["operations"][0]["by_input_shape"]) == 2),
        ({"custom_tags": {"team": "a"}}, lambda found: found["tags"] == {"team": "a"}),
    ],
)
def test_each_setting_changes_what_is_collected(settings, shows):
    assert shows(statistics_of(**settings))


def test_the_call_tree_follows_subgraphs_and_its_self_times_add_up():
    (root,) = statistics_of(build_model("control_flow").SerializeToString())["call_tree"]
    (execute,) = root["children"]
    loop = next(branch for branch in execute["children"] if branch["name"] == "loop_y")
    assert [(child["name"], child["count"]) for child in loop["children"][0]["children"] if "add" in child["name"]] == [
        ("add_next", 400)
    ]

    def self_time(branch):
        return branch["self_us"] + sum(map(self_time, branch["children"]))

    assert self_time(root) == pytest.approx(root["total_us"], rel=0.05)


@pytest.mark.parametrize(
    ("flags", "setting", "active"), [([], True, False), (["-Xdev"], True, True), (["-Xdev"], False, False)]
)
def test_dev_mode_turns_statistics_on(flags, setting, active):
    code = f"import ortstress; print(ortstress.ProfilingConfig(auto_enable_in_debug={setting}).active)"
    assert subprocess.check_output([sys.executable, *flags, "-c", code], text=True).strip() == str(active)


@pytest.mark.parametrize(
    "settings", [{"sampling_rate": 2}, {"reservoir_size": 0}, {"measure_memory": True, "track_allocations": False}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ProfilingConfig(**settings)
