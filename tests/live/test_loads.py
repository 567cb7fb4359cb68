"""Attaching to a run of ortstress."""

import json
import os
import socket
import stat
import time

import numpy as np
from support.lab import finish, scenario

from ortstress.live.client import Attachment
from ortstress.live.hub import ort_lines
from ortstress.live.visitor import Visitor

RUN = ["run"]


def load_of(*threads, load, **session):
    return scenario(*threads, top={"load": load}, **session)


def await_load(process, out):
    while "load_started" not in ((out / "log.jsonl").read_text() if (out / "log.jsonl").exists() else ""):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def test_a_visitor_raises_the_level_captures_state_takes_a_window_and_leaves(cli, request):
    churn = [{"sleep": "100ms"}, "create_session"]
    data = load_of(RUN, RUN, load={"duration": "10m", "rate": 500})
    data["sessions"]["other"] = {"model": "builtin:tiny", "options": {"intra_op_num_threads": 1}}
    data["actors"] = {name: actor | {"session": "main"} for name, actor in data["actors"].items()}
    data["actors"]["churn"] = {"session": "other", "steps": churn}
    process, out = cli.start("run", data)
    request.addfinalizer(process.kill)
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
    saved = cli("attach", out, "--window=detailed", "--for=100ms", "--out=kept")
    assert saved.status == 0 and "tanh_y" in saved.text
    assert any("model_run" in path.read_text() for path in (cli.folder / "kept").iterdir())
    assert "Record a wrapped program" in cli("attach", process.pid, "--record=1").text
    process.terminate()
    assert finish(process, out).findings == []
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
