import json
import os
import socket
import stat
import time

import numpy as np
import pytest
from support.lab import PROFILED, finish, scenario

from ortstress.live.client import Attachment
from ortstress.live.hub import ort_lines
from ortstress.live.visitor import Visitor

RUN = ["run"]


def load_of(*threads, load, **session):
    return scenario(*threads, top={"load": load}, **session)


def test_a_stall_shows_in_an_open_loop_and_hides_in_a_closed_one(cli, planted):
    limit = {"duration": "2s", "thresholds": {"p95": "250ms"}}
    opened = cli("run", load_of(RUN, load=limit | {"rate": 200}, **planted("Stall")))
    assert opened.finding("threshold") and opened.report["loads"][0]["latency_ms"]["p99"] > 400
    closed = cli("run", load_of(RUN, load=limit, **planted("Stall")))
    assert closed.status == 0 and closed.report["loads"][0]["latency_ms"]["max"] >= 500


@pytest.mark.parametrize("api", ["python", "c"])
def test_rotating_windows_are_all_checked(cli, api):
    data = load_of(RUN, RUN, load={"duration": "2s", "window": "100ms"}, model="builtin:control_flow")
    result = cli("run", data, f"--set=api={api}", "--set=profiling.enabled=true")
    (load,) = result.report["loads"]
    assert result.status == 0, result.text
    assert load["windows"] > 1 and 0 < load["runs_in_windows"] == result.report["statistics"]["runs"] <= load["runs"]


def test_a_load_still_checks_outputs_and_its_case_replays(cli, planted):
    counter = cli.folder / "counter"
    data = load_of(RUN, load={"duration": "200ms"}, **planted("Unsteady"))
    result = cli("run", data, env={"PLANTED_COUNTER": str(counter)})
    assert result.finding("wrong_output")["count"] == 1
    assert (
        cli(
            "replay", result.case("wrong_output"), "--allow-native", "--times=2", env={"PLANTED_COUNTER": str(counter)}
        ).status
        == 1
    )


def test_a_hang_under_load_is_found(cli, planted):
    assert cli("run", load_of(RUN, load={"duration": "1h"}, **planted("Hang"))).finding("hang")


@pytest.mark.parametrize(
    ("load", "status"),
    [
        ({"duration": "200ms", "thresholds": {"min_throughput": 1e12}}, 1),
        ({"duration": "3s", "rate": 200, "thresholds": {"max_memory_growth_mb": 1e6, "max": "1h"}}, 0),
        ({"duration": "200ms", "window": "1h", "thresholds": {"max_memory_growth_mb": 1e6}}, 3),
    ],
    ids=["broken", "kept", "not measured"],
)
def test_thresholds(cli, load, status):
    result = cli("run", load_of(RUN, load=load, options=PROFILED, guard="drain"))
    assert result.status == status, result.text


def test_memory_that_keeps_growing_breaks_its_limit(cli, planted):
    load = {"duration": "3s", "rate": 2000, "thresholds": {"max_memory_growth_mb": 2}}
    assert "memory grew" in cli("run", load_of(RUN, load=load, **planted("Leak"))).finding("threshold")["message"]


def await_load(process, out):
    while "load_started" not in ((out / "log.jsonl").read_text() if (out / "log.jsonl").exists() else ""):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def test_a_visitor_raises_the_level_captures_state_takes_a_window_and_leaves(cli):
    churn = [{"sleep": "100ms"}, "create_session"]
    data = load_of(RUN, RUN, load={"duration": "12s", "rate": 500})
    data["sessions"]["other"] = {"model": "builtin:tiny", "options": {"intra_op_num_threads": 1}}
    data["actors"] = {name: actor | {"session": "main"} for name, actor in data["actors"].items()}
    data["actors"]["churn"] = {"session": "other", "steps": churn}
    process, out = cli.start("run", data)
    await_load(process, out)
    address = json.loads((out / "attach.json").read_text())["socket"]
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (address, os.path.dirname(address))] == [0o600, 0o700]
    events = []
    with socket.socket(socket.AF_UNIX) as deaf, Attachment(out, events.append) as visitor:
        deaf.connect(address)
        deaf.sendall(b'not json\n{"do": "listen", "level": 0}\n')  # and never reads
        visitor.ask("listen", level=0, keywords=["run", "logs", "profiling"])
        main = next(state for state in visitor.ask("state")["sessions"] if state["session"] == "main")
        assert main["options"]["intra_op_num_threads"] == 1 and main["provider_options"] == {"CPUExecutionProvider": {}}
        visitor.ask("open_window", detail="detailed")
        events.clear()
        while sum(event["event"] == "run" for event in events) < 200 or not any(
            e.get("session") == "other" and e["event"] == "ort_log" for e in events
        ):
            visitor.follow(0.1)
        window = visitor.ask("close_window")
    assert "tanh_y" in [row["name"] for row in window["operations"]] and any(
        event["event"] == "node" for event in events
    )
    assert not any(event.get("keyword") == "session" for event in events)
    shown = cli("attach", out, "--window=basic", "--for=100ms", "--state")
    assert shown.status == 0 and "window_closed" in shown.text and "mlp.onnx" in shown.text
    result = finish(process, out)
    assert result.status == 0, result.text
    assert '"level":"verbose"' not in (out / "log.jsonl").read_text()
    assert cli("attach", out).status == 3


def test_a_visitor_that_falls_behind_loses_events_and_is_told_how_many():
    visitor = Visitor()
    room = visitor.room
    for _ in range(room + 7):
        visitor.sink.write(b"{}\n")
    visitor.reply({"event": "state"})
    lines = visitor.take().splitlines()
    assert (len(lines), json.loads(lines[-1])) == (room + 2, {"event": "dropped", "dropped": 7})


def test_orts_log_lines_carry_their_session_and_run_tag(new_lab):
    lab = new_lab()
    subject = lab.prepare(scenario(RUN, model="builtin:scatter_add"))
    # An index out of range makes the kernel fail, which ORT logs.
    np.savez(f"{subject.input_folders['main']}/inputs-0.npz", np.full((2, 1), 9), np.ones(2, np.float32))
    lines = list(ort_lines(lab.run(subject).history.stderr))
    assert [(level, line["session"], line["run_tag"]) for level, line in lines] == [(3, "main", "0/0")]


def test_a_load_that_makes_no_run_is_no_pass(cli):
    result = cli("run", load_of(RUN, load={"duration": "100ms", "rate": 0.001, "thresholds": {"p99": "1ms"}}))
    assert result.status == 3 and "made no run" in result.text


def test_a_loads_own_racing_windows_are_checked_under_drain(cli):
    windows = ["start_profiling", {"sleep": "5ms"}, "end_profiling", {"sleep": "5ms"}]
    result = cli("run", load_of(RUN, RUN, windows, windows, load={"duration": "1s"}, guard="drain"))
    assert result.status == 0 and result.report["loads"][0]["windows"] > 1, result.text
