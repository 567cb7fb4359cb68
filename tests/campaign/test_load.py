import numpy as np
import pytest
from support.lab import PROFILED, kinds, points_of, scenario
from support.operators import build_operators

from ortstress.campaign.load import run_load
from ortstress.engine.load.watcher import LoadWatcher
from ortstress.engine.runner import Observers
from ortstress.model.load import INPUT

RUN = ["run"]


def load_of(*threads, load, **session):
    return scenario(*threads, top={"load": load}, **session)


def test_a_worker_has_the_same_points_after_a_load_as_before(lab):
    subject = lab.prepare(load_of(RUN, load={"duration": "50ms"}))
    before = points_of(lab, subject)
    run_load(lab.runner, subject, Observers())
    assert set(points_of(lab, subject)) == set(before) and len(before) > 50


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


def test_one_wrong_answer_in_a_load_is_found_and_its_case_replays(cli):
    result = cli("run", load_of(RUN, load={"duration": "500ms"}, **build_operators("leaky.c", cli.folder)("WrongOnce")))
    assert result.finding("wrong_output")["count"] == 1
    assert cli("replay", result.case("wrong_output"), "--allow-native").status == 1


def test_a_loads_outcome_holds_its_findings_with_nobody_watching(lab):
    subject = lab.prepare(load_of(RUN, load={"duration": "100ms", "thresholds": {"min_throughput": 1e12}}))
    assert kinds(run_load(lab.runner, subject, Observers())) == ["threshold"]


def test_each_run_of_a_flat_out_thread_is_told_with_its_own_step_and_input(lab, tmp_path):
    batches = []

    class Watcher(LoadWatcher):
        def ran(self, subject, thread, steps, rows):
            batches.append(rows)

    subject = lab.prepare(load_of(RUN, load={"duration": "500ms"}, **build_operators("leaky.c", tmp_path)("WrongOnce")))
    outcome = run_load(lab.runner, subject, Observers(load=Watcher()))
    inputs = [step.input for step in outcome.trial.threads[0].steps]
    # The 102nd run is wrong, so it is a call and no row.
    expected = [inputs[number % len(inputs)] for number in range(outcome.runs) if number != 101]
    assert len(set(inputs)) > 1 and np.concatenate(batches)[:, INPUT].tolist() == expected


def test_a_visitors_window_holds_every_run_of_threads_that_were_running_flat_out(lab):
    class Visitor(LoadWatcher):
        def began(self, subject, worker):
            self.worker = worker

        def ran(self, subject, thread, steps, rows):
            if self.worker is not None:
                self.worker.tell("command", {"do": "open_window", "number": 0})
                self.worker = None

    subject = lab.prepare(load_of(RUN, RUN, load={"duration": "1s"}, model="builtin:matmul", dims={"batch": 256}))
    outcome = run_load(lab.runner, subject, Observers(load=Visitor()))
    assert kinds(outcome) == [] and outcome.load.windows == 1 and 0 < outcome.load.runs_in_windows < outcome.runs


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


def test_a_load_that_makes_no_run_is_no_pass(cli):
    result = cli("run", load_of(RUN, load={"duration": "100ms", "rate": 0.001, "thresholds": {"p99": "1ms"}}))
    assert result.status == 3 and "made no run" in result.text


def test_a_loads_own_racing_windows_are_checked_under_drain(cli):
    windows = ["start_profiling", {"sleep": "5ms"}, "end_profiling", {"sleep": "5ms"}]
    result = cli("run", load_of(RUN, RUN, windows, windows, load={"duration": "1s"}, guard="drain"))
    assert result.status == 0 and result.report["loads"][0]["windows"] > 1, result.text


SERVICE = """
class Service:
    calls = 0

def predict(service, value):
    service.calls += 1
    return value + (service.calls == 300 and value > 0)

def is_unworn(service):
    assert service.calls < 300
"""


def load_of_code(folder, argument, load, **code):
    (folder / "service.py").write_text(SERVICE)
    actors = {"callers": {"steps": [{"call": {"function": "predict", "args": [argument]}}]}}
    return {"code": {"file": str(folder / "service.py"), "setup": "Service", **code}, "actors": actors, "load": load}


def test_a_load_paces_and_times_the_users_own_calls_with_no_session(lab, tmp_path):
    subject = lab.prepare(load_of_code(tmp_path, 0, {"duration": "500ms", "rate": 100}))
    outcome = run_load(lab.runner, subject, Observers())
    assert kinds(outcome) == [] and 20 < outcome.runs + outcome.load.missed < 100 and outcome.load.latency_ms["p50"] > 0


@pytest.mark.parametrize(
    ("argument", "code", "kind"), [(1, {}, "wrong_output"), (0, {"check": "is_unworn"}, "assertion")]
)
def test_a_load_checks_the_users_answers_and_their_state(lab, tmp_path, argument, code, kind):
    subject = lab.prepare(load_of_code(tmp_path, argument, {"duration": "500ms"}, **code))
    assert kinds(run_load(lab.runner, subject, Observers())) == [kind]
