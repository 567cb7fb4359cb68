"""Steps and models on real ORT: the faults that they must reach, and the controls that must stay quiet."""

import itertools
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.lab import ONE_THREAD, PROFILED, kinds, scenario, schedule
from support.models import one_node, save_model, tensor

from ortstress.errors import BadInput, CannotRun
from ortstress.search.rounds import positions_of
from ortstress.workers.drivers.c_table import wheel_library

POOL = {"intra_op_num_threads": 2}
PARALLEL = {"execution_mode": "ORT_PARALLEL", "inter_op_num_threads": 2, **ONE_THREAD}
RUNS, WINDOW = ["run"] * 3, ["start_profiling", "end_profiling"]


def control_model(name, path):
    weights = {"w": (1, 16, 4), "r": (1, 16, 4)} if name == "LSTM" else {"w": (1, 12, 4), "r": (1, 12, 4)}
    constants = [numpy_helper.from_array(np.full(shape, 0.1, np.float32), key) for key, shape in weights.items()]
    if name in ("LSTM", "GRU"):
        node = helper.make_node(name, ["x", "w", "r"], ["y"], hidden_size=4)
        return save_model(path, [node], [tensor("x", [5, 2, 4])], [tensor("y", None)], constants)
    if name == "Einsum":
        node = helper.make_node("Einsum", ["x", "x"], ["y"], equation="bij,bkj->bik")
        return save_model(path, [node], [tensor("x", [2, 8, 8])], [tensor("y", None)])
    if name == "Scan":
        body = helper.make_graph(
            [helper.make_node("Add", ["s", "e"], ["t"])],
            "body",
            [tensor("s", [4]), tensor("e", [4])],
            [tensor("t", [4])],
        )
        node = helper.make_node("Scan", ["first", "x"], ["y"], body=body, num_scan_inputs=1)
        return save_model(path, [node], [tensor("first", [4]), tensor("x", [5, 4])], [tensor("y", [4])])
    if name == "StringSplit":
        outputs = [tensor("y", None, TensorProto.STRING), tensor("n", None, TensorProto.INT64)]
        node = helper.make_node(name, ["x"], ["y", "n"], delimiter="o")
        return save_model(path, [node], [tensor("x", [6], TensorProto.STRING)], outputs, opset=20, ir_version=9)
    tree = helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2],
        nodes_treeids=[0] * 3, nodes_nodeids=[0, 1, 2], nodes_featureids=[0] * 3, nodes_values=[0.0] * 3,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
        class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 2], class_weights=[1.0, 1.0],
    )  # fmt: skip
    zipped = helper.make_node("ZipMap", ["scores"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2])
    maps = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    )
    outputs = [tensor("label", None, TensorProto.INT64), helper.make_value_info("maps", maps)]
    return save_model(path, [tree, zipped], [tensor("x", [8, 2])], outputs)


@pytest.mark.parametrize("api", ["python", "c"])
@pytest.mark.parametrize("name", ["Einsum", "LSTM", "GRU", "Scan", "StringSplit", "TreeEnsemble"])
def test_clean_operators_raise_no_alarm(lab, tmp_path, name, api):
    model = control_model(name, tmp_path / "model.onnx")
    subject = lab.prepare(scenario(RUNS, RUNS, WINDOW, model=model, options=POOL, guard="drain", top={"api": api}))
    assert lab.hunt(subject, trials=30, strategy="auto") is None


CLEAN = {
    "loop": scenario(RUNS, RUNS, WINDOW, model="builtin:control_flow"),
    "parallel": scenario(RUNS, RUNS, WINDOW, model="builtin:branching", options=PARALLEL),
    "arena shrinkage": scenario(RUNS, ["shrink_arena"] * 3, dims={"batch": [1, 4096]}),
    "shared allocator": scenario(RUNS, ["create_session", "run"], top={"shared_allocator": True}),
    "terminate": scenario(RUNS, RUNS, ["terminate"] * 3, WINDOW, model="builtin:control_flow"),
    "churn": scenario(RUNS, ["drop_session", "create_session", "run"], ["capture_state"] * 2, options=PROFILED),
    "own bindings": scenario(["run_iobinding"] * 3, ["run_iobinding"] * 3, WINDOW),
    "asynchronous": scenario(["run_async"] * 3, RUNS, WINDOW, options=POOL),
    "global pool": scenario(RUNS, RUNS, WINDOW, options={}, top={"global_thread_pool": {"intra": 2}}),
    "log level": scenario(RUNS, [{"set_log_level": "verbose"}, "create_session", {"set_log_level": "error"}]),
    "fork": scenario(["run", "fork", {"fork": "drop_session"}]),
}


@pytest.mark.parametrize("api", ["python", "c"])
@pytest.mark.parametrize("name", CLEAN)
def test_clean_programs_raise_no_alarm(lab, name, api):
    subject = lab.prepare(CLEAN[name], f"api={api}", "sessions.main.guard=drain")
    found = lab.hunt(subject, trials=60, strategy="auto")
    assert found is None, found.symptoms


def test_run_level_windows_do_not_trip_the_pool_fault_that_a_bare_profiled_run_does(lab):
    session = {"model": "builtin:matmul", "options": POOL, "dims": {"batch": 384}, "top": {"api": "c"}}
    assert lab.hunt(lab.prepare(scenario(RUNS, WINDOW[:1] + RUNS, guard="drain", **session)), trials=120) is None
    assert lab.hunt(lab.prepare(scenario(RUNS, [{"run": {"profile": True}}], **session)), trials=2000)


def test_queued_runs_follow_each_other_in_a_merged_trace(lab):
    session = {"model": "builtin:matmul", "options": POOL, "dims": {"batch": 2048}, "top": {"api": "c"}}
    outcome = lab.run(lab.prepare(scenario(["start_profiling", *["run_async"] * 4], guard="drain", **session)))
    (trace,) = outcome.traces.values()
    events = zip(trace.name_ids, trace.starts, trace.durations, strict=True)
    runs = [(start, start + duration) for name, start, duration in events if trace.names[name] == "model_run"]
    assert len(runs) == 4 and not outcome.symptoms
    assert all(first[1] <= second[0] + 1 for first, second in itertools.pairwise(runs))


def test_a_terminated_run_fails_and_that_is_no_finding(lab):
    subject = lab.prepare(scenario(["run"], ["terminate"]))
    points = positions_of(lab.run(subject, schedule=schedule([0, 1]), survey=True).history.calls[0].sites)
    outcomes = [lab.run(subject, schedule=schedule([0, 1], (0, 0, at))) for at in points[:20]]
    assert any("terminate" in (outcome.history.calls[0].error or "") for outcome in outcomes)
    assert not any(outcome.symptoms for outcome in outcomes)


def test_a_missing_provider_is_never_a_silent_cpu_pass(lab):
    with pytest.raises(CannotRun, match="has no TensorrtExecutionProvider"):
        lab.prepare(scenario(RUNS, provider="TensorrtExecutionProvider"))


def test_sessions_that_share_a_prefix_lose_a_trace_unless_guarded(lab):
    session = {"model": "builtin:identity", "options": {**PROFILED, "profile_file_prefix": "same"}}
    data = {"sessions": {f"s{n}": session for n in range(40)}, "actors": {"a": {"session": "s0", "steps": ["run"]}}}
    assert lab.hunt(lab.prepare(data), "trace_lost", trials=50, strategy="stress")
    assert lab.hunt(lab.prepare(data, "sessions.*.guard=drain"), trials=5, strategy="stress") is None


@pytest.mark.parametrize(("settings", "expected"), [({"prefix": "same"}, ["trace_lost"]), ({}, [])])
def test_run_level_traces_need_their_own_prefixes(lab, settings, expected):
    steps = [{"run": {"profile": True, **settings}}] * 200
    assert kinds(lab.run(lab.prepare(scenario(steps, model="builtin:identity", top={"api": "c"})))) == expected


@pytest.mark.releases
@pytest.mark.parametrize("name", ['say "hi"', "a\\tb", "two\nlines"])
@pytest.mark.parametrize(("version", "expected"), [("1.20.1", ["trace_invalid"]), ("1.32.0", [])])
def test_unescaped_node_names(new_lab, release, tmp_path, name, version, expected):
    lab = new_lab(release(version))
    subject = lab.prepare(scenario(RUNS, model=one_node(tmp_path / "m.onnx", "Tanh", name), options=PROFILED))
    assert kinds(lab.run(subject)) == expected


@pytest.mark.releases
def test_the_oldest_supported_release_with_its_fence_events(new_lab, release):
    lab = new_lab(release("1.16.3"))
    subject = lab.prepare(CLEAN["loop"], "sessions.main.guard=drain")
    assert any(name.endswith("_fence_before") for name in subject.expectations["main"].shapes[0])
    assert lab.hunt(subject, trials=100, strategy="auto") is None


def test_a_hang_has_every_threads_stacks_and_the_next_trial_runs(lab, planted):
    subject = lab.prepare(scenario(RUNS * 2, **planted("Hang")))
    hung = lab.run(subject)
    assert kinds(hung) == ["hang"]
    assert all(part in hung.history.stderr for part in ("[t0]", "in run", "Native thread", "faulty.so"))
    assert kinds(lab.run(lab.prepare(scenario(RUNS)))) == []


def test_a_slow_run_is_no_hang(lab, planted):
    assert kinds(lab.run(lab.prepare(scenario(RUNS * 2, **planted("Slow"))))) == []


def test_a_large_model_is_not_reloaded_between_trials(lab, tmp_path, planted):
    padding = [numpy_helper.from_array(np.zeros(1 << 20, np.float32), "unused")]
    node, session = helper.make_node("Stall", ["x"], ["y"], domain="planted"), planted("Stall")
    model = save_model(tmp_path / "large.onnx", [node], [tensor("x", [1])], [tensor("y", [1])], padding)
    subject = lab.prepare(scenario(RUNS * 5, model=model, custom_ops=session["custom_ops"]))
    # The operator stalls on a session's fifty-first run, which only a kept session reaches.
    calls = [call for _ in range(4) for call in lab.run(subject).history.calls]
    assert max(call.end - call.begin for call in calls) >= 500_000_000


def test_a_library_of_ones_own_is_driven_and_controlled(lab, tmp_path):
    own = shutil.copy(wheel_library(), tmp_path / "libmine.so")
    subject = lab.prepare(scenario(["run"], ["end_profiling"], options=PROFILED, top={"api": "c", "library": str(own)}))
    assert lab.hunt(subject, "run_error").history.switches[0].where.startswith("libmine+")
    with pytest.raises(BadInput, match="not a libonnxruntime"):
        lab.prepare(scenario(RUNS, top={"api": "c", "library": __file__}))


def test_an_output_that_changes_after_its_call_is_caught(lab, planted):
    outcome = lab.run(lab.prepare(scenario(RUNS * 2, **planted("Overwrites"))))
    assert kinds(outcome) == ["wrong_output"] and "changed later" in outcome.symptoms[0].message
