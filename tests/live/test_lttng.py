"""ortstress as an LTTng provider, under a real session daemon, read back with babeltrace2."""

import json
import os
import signal
import socket
import sys
import time
from http.client import HTTPConnection

import psutil
import pytest
from onnx import helper
from support.lab import COMMAND, finish, scenario, trials
from support.lttng import named, running_daemon
from support.models import save_model, tensor

from ortstress.live.target import DEFAULT_MAX_EVENTS

pytestmark = pytest.mark.slow

CHAIN = 250
SERVER = """
import os
import numpy as np
import onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession("mlp.onnx", options)

def app(environment, start_response):
    session.run(None, {"x": np.ones((1, 16), np.float32)})
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
"""


@pytest.fixture(scope="module")
def shared_daemon():
    with running_daemon() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def daemon(shared_daemon, cache, monkeypatch):
    monkeypatch.setenv("LTTNG_HOME", str(shared_daemon.home))
    monkeypatch.setenv("ORTSTRESS_CACHE", str(cache))
    yield shared_daemon
    shared_daemon.lttng("destroy", "--all", "--no-wait")


@pytest.fixture
def traceable(daemon, obedient):
    program = obedient(wrapped=False)
    assert program.do("import ortstress; ortstress.wrap(lttng=True); session = load(); run()") is None
    return program


def test_tracing_that_starts_after_a_forking_server_gets_state_runs_and_nodes(daemon, start, tmp_path):
    (tmp_path / "app.py").write_text(SERVER)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        gunicorn = ["gunicorn", "app:app", f"--bind=fd://{fd}", "--workers=2", "--preload", "--no-control-socket"]
        command = [*COMMAND, "wrap", "--lttng", "--", sys.executable, "-m", *gunicorn, "--log-level=error"]
        server = start(*command, wrapped=False, pass_fds=[fd])

    def request():
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/")
        return int(connection.getresponse().read())

    def request_of_the_other(worker):
        os.kill(worker, signal.SIGSTOP)
        while psutil.Process(worker).status() != psutil.STATUS_STOPPED:
            pass
        try:
            return request()
        finally:
            os.kill(worker, signal.SIGCONT)

    first = request()
    workers = {first, request_of_the_other(first)}
    tracing = daemon.trace("ortstress:*")
    tracing.await_event("window_opened", 2)
    assert {request_of_the_other(worker) for worker in [*workers] * 3} == workers
    tracing.await_event("window_closed", 2)
    events = tracing.events()

    assert {event["vpid"] for event in named(events, "session_state")} == {server.pid, *workers}
    for worker in workers:
        own = [event for event in events if event["vpid"] == worker]
        state, runs, (closed,) = own[0], named(own, "run"), named(own, "window_closed")
        assert (state["event"], state["level"], state["model"]) == ("session_state", "INFO", str(tmp_path / "mlp.onnx"))
        assert state["intra_op_num_threads"] == 1 and json.loads(state["providers"]) == ["CPUExecutionProvider"]
        assert json.loads(state["options"])["execution_mode"] == "ORT_SEQUENTIAL"
        assert [(run["session"], run["tid"], run["level"]) for run in runs] == [("mlp", worker, "DEBUG")] * 3
        assert all(run["duration_ns"] > 0 for run in runs)
        nodes = named(own, "node")
        tanh = [(node["operator"], node["provider"]) for node in nodes if node["name"] == "tanh_y"]
        assert tanh and tanh == [("Tanh", "CPUExecutionProvider")] * closed["runs"] and closed["nodes"] == len(nodes)
    assert not named(events, "note")

    def listening(pid):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return {each.laddr for process in family for each in process.net_connections("inet") if not each.raddr}

    assert listening(server.pid) == {("127.0.0.1", port)}
    assert {address.ip for address in listening(daemon.process.pid)} <= {"127.0.0.1", "::1"}
    assert psutil.Process(daemon.process.pid).uids().effective != 0
    server.process.terminate()
    assert server.process.communicate() == ("", "") and server.process.returncode == 0


def test_each_tracing_session_gets_the_state_and_only_what_it_enabled(daemon, traceable):
    everything = daemon.trace("ortstress:session_*,ortstress:run*")
    everything.await_event("session_state")
    # All that it enables is on already, so no tracepoint's flag changes as it starts.
    quiet = daemon.trace("ortstress:session_*,ortstress:run*", "--loglevel=INFO")
    quiet.await_event("session_state")
    traceable.do("run(500); other = load(intra_op_num_threads=1); del other")
    error = traceable.do("session.run(None, {'x': np.ones((1, 3), np.float32)})")

    events = quiet.events()
    assert [(event["event"], event["session"]) for event in events[-4:]] == [
        ("session_created", "mlp-2"),
        ("session_state", "mlp-2"),
        ("session_dropped", "mlp-2"),
        ("run_failed", "mlp"),
    ]
    assert events[0]["intra_op_num_threads"] == 2 and not named(events, "run")
    assert events[-1]["level"] == "ERR" and events[-1]["error"] in error and "invalid dimensions" in error

    # A child that is forked during tracing misses nothing, however short its life.
    traceable.do("alone = load(intra_op_num_threads=1)")
    traceable.do("if not (child := os.fork()): pooled, session = session, alone; run(); os._exit(0)")
    child = traceable.ask("os.waitpid(child, 0)[0]")
    events = everything.events()
    assert len(named(events, "run")) == 502
    assert [event["event"] for event in events if event["vpid"] == child] == ["session_state", "session_state", "run"]


def test_enabling_nodes_later_opens_a_bounded_window(daemon, traceable, tmp_path):
    chain = [helper.make_node("Tanh", [f"v{n}" if n else "x"], [f"v{n + 1}"], f"node{n}") for n in range(CHAIN)]
    save_model(tmp_path / "chain.onnx", chain, [tensor("x", [1, 16])], [tensor(f"v{CHAIN}", [1, 16])])
    traceable.do("session = load('chain.onnx')")
    usual = traceable.ask("run()")
    tracing = daemon.trace("ortstress:session_state,ortstress:window_*,ortstress:not_traced")
    tracing.await_event("session_state")
    traceable.do("own = load(enable_profiling=True)")
    tracing.enable("ortstress:node", '--filter=name == "node7"')
    tracing.await_event("window_opened")
    assert traceable.ask(f"run({3 * DEFAULT_MAX_EVENTS // CHAIN})") == usual
    tracing.await_event("window_closed")
    daemon.lttng("regenerate", "statedump", f"--session={tracing.name}")
    tracing.await_event("window_opened", 2)
    traceable.do("run(2)")
    # A process that ends hands over its nodes first.
    assert traceable.process.communicate() == ("", "")

    events = tracing.events()
    (closed, last), (left_out, _) = named(events, "window_closed"), named(events, "not_traced")
    assert last["runs"] == 2
    assert 0 < closed["nodes"] == CHAIN * closed["runs"] <= DEFAULT_MAX_EVENTS + CHAIN
    assert [node["name"] for node in named(events, "node")] == ["node7"] * (closed["runs"] + 2)
    assert left_out["session"] == "mlp" and "enable_profiling" in left_out["reason"]


def test_a_load_is_traced_from_any_moment(daemon, cli, request):
    data = scenario(["run"], top={"load": {"duration": "10m", "rate": 100}})
    process, out = cli.start("run", data, "--lttng")
    request.addfinalizer(process.kill)
    while not (out / "log.jsonl").exists() or "load_started" not in (out / "log.jsonl").read_text():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    tracing = daemon.trace("ortstress:session_state,ortstress:run,ortstress:node,ortstress:window_closed")
    tracing.await_event("window_closed")
    events = tracing.events()
    process.terminate()
    finish(process, out)
    assert (events[0]["event"], events[0]["session"], events[0]["intra_op_num_threads"]) == ("session_state", "main", 1)
    assert {(run["actor"], run["began_ns"] > 0) for run in named(events, "run")} == {("t0", True)}
    assert "Tanh" in {node["operator"] for node in named(events, "node")}


def test_a_search_gives_its_runs_trials_and_verdict(daemon, cli):
    tracing = daemon.trace("ortstress:*")
    result = cli("run", scenario(["run"], ["run"]), "--lttng", "--strategy=stress", *trials(1))
    events = tracing.events()
    names = [event["event"] for event in events]
    assert names.index("session_state") < names.index("run")
    assert len(named(events, "trial")) == result.report["trials"]
    told, dropped = len(named(events, "run")), sum(each["runs"] for each in named(events, "dropped"))
    assert told + dropped == result.report["runs"]
    assert [each["verdict"] for each in named(events, "finished")] == [result.report["verdict"]]


def test_without_lttng_the_option_is_refused_and_the_rest_works(cli, obedient, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path / "cache"))
    # The compiler then finds the C library's headers, which are empty here, and none of LTTng's.
    for header in ("dlfcn", "pthread", "semaphore", "stdint", "time"):
        (tmp_path / f"{header}.h").touch()
    monkeypatch.setenv("CPPFLAGS", f"-nostdinc -I{tmp_path}")
    result = cli("wrap", "--lttng", "--", "touch", "started")
    assert result.status == 3 and "lttng/ust-version.h" in result.text and "liblttng-ust-dev" in result.text
    assert not (tmp_path / "started").exists()
    program = obedient(wrapped=False)
    assert program.do("import ortstress; ortstress.wrap(lttng=True)").startswith("Unavailable: the LTTng provider")
    assert program.do("ortstress.wrap(); session = load(); run()") is None
    assert program.attach().ask("describe")["sessions"] == ["mlp"]


def test_a_program_whose_provider_has_gone_says_so_and_goes_on(obedient, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTSTRESS_LTTNG", str(tmp_path / "gone.so"))
    program = obedient()
    assert program.do("session = load(); run()") is None
    (line,) = program.process.communicate()[1].splitlines()
    assert "cannot be traced" in line and "gone.so" in line
