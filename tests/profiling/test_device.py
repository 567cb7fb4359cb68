"""Device time, and what is slow."""

import gzip
import json
from pathlib import Path

import pytest

from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.warm_up import remove_warm_up

# Three runs of builtin:conv, as onnxruntime-webgpu 1.27.0 wrote them on Mesa's lavapipe.
WEBGPU = Path(__file__).parent / "data" / "webgpu.json.gz"
WEBGPU_EVENTS = json.loads(gzip.decompress(WEBGPU.read_bytes()))


def summary_of(path):
    statistics = Statistics(ProfilingConfig())
    statistics.add_file(path)
    return statistics.summary()


@pytest.fixture
def summarise(tmp_path):
    def summary(*events):
        (tmp_path / "trace.json").write_text(json.dumps(events))
        return summary_of(tmp_path / "trace.json")

    return summary


def event(cat, name, ts, dur, **args):
    return {"cat": cat, "name": name, "ph": "X", "tid": 1, "ts": ts, "dur": dur, "args": args}


def node(name, op_type, ts, dur):
    return event("Node", f"{name}_kernel_time", ts, dur, op_name=op_type)


def test_a_real_webgpu_trace_counts_every_kernel_under_its_node():
    rows = summary_of(WEBGPU)["operations"]
    assert [row["op_type"] for row in rows[:2]] == ["Conv", "Conv"]
    assert {row["count"] for row in rows} == {3}
    for row in rows:
        kernels = [each["dur"] for each in WEBGPU_EVENTS if each["name"].startswith(f"{row['name']}&")]
        assert row["device_us"] == sum(kernels)
    assert sum(row["device_us"] for row in rows) == sum(each["dur"] for each in WEBGPU_EVENTS if each["cat"] == "Api")


@pytest.mark.parametrize("parent", [{"parent_name": "conv_kernel_time"}, {}], ids=["named", "by position"])
def test_a_cuda_kernel_counts_under_its_node(summarise, parent):
    rows = summarise(
        node("conv", "Conv", 0, 2),
        event("Api", "launch", 0, 1, op_name="Conv", parent_name="conv_kernel_time"),
        event("Kernel", "winograd", 1, 6000, op_name="Conv", **parent),
        event("Kernel", "transform", 6001, 3000, op_name="Conv", **parent),
        node("add", "Add", 3, 4),
    )["operations"]
    assert [(row["name"], row["mean_us"], row["device_us"]) for row in rows] == [("conv", 9002, 9000), ("add", 4, 0)]


def test_a_kernel_of_no_known_node_gets_a_row_of_its_own(summarise):
    summary = summarise(node("Conv_0", "Conv", 0, 2), node("add", "Add", 3, 4), event("Api", "&Conv&Conv2dMM", 0, 94))
    assert summary["operations"][0]["name"] == "&Conv&Conv2dMM"
    assert [(row["op_type"], row["share"]) for row in summary["operator_types"]] == [("Conv", 0.96), ("Add", 0.04)]


def test_a_loops_share_leaves_out_its_body(summarise):
    summary = summarise(
        node("body", "Add", 10, 80),
        event("Session", "SequentialExecutor::Execute", 10, 80),
        node("loop", "Loop", 0, 100),
    )
    assert [(row["name"], row["total_us"], row["share"]) for row in summary["operations"]] == [
        ("loop", 100, 0.2),
        ("body", 80, 0.8),
    ]


@pytest.mark.parametrize("warm_up_runs", [2, 3])
def test_a_warm_ups_kernels_leave_the_trace_with_it(tmp_path, warm_up_runs):
    path = tmp_path / "trace.json"
    path.write_bytes(gzip.decompress(WEBGPU.read_bytes()))
    remove_warm_up(str(path), warm_up_runs, has_device=True)
    kernels = [each for each in WEBGPU_EVENTS if each["cat"] == "Api"]
    left = json.loads(path.read_text())
    assert [each for each in left if each["cat"] == "Api"] == kernels[warm_up_runs * len(kernels) // 3 :]
    assert sum(each["name"] == "model_run" for each in left) == 3 - warm_up_runs


def test_the_command_shows_shares_device_time_and_operator_types(cli):
    lines = cli("trace", WEBGPU).text.splitlines()
    assert lines[0].split()[:7] == ["node", "type", "share", "total", "ms", "on", "device"]
    by_type = next(number for number, line in enumerate(lines) if line.startswith("operator type"))
    assert lines[by_type + 2].split()[0] == "Conv"
