"""When the machine fails, ORT is not blamed, the findings stay, and no process is left behind."""

import os
import resource
import signal
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.lab import PROFILED, finish, scenario, trials

from ortstress.engine.runtime import choose_runtime
from ortstress.errors import CannotRun


class Gate:
    """Holds a run inside ORT, after a first variant has given a finding."""

    def __init__(self, cli, planted):
        self.entered, self.release, self.scratch = (cli.folder / name for name in ("entered", "release", "tmp"))
        os.mkfifo(self.entered), os.mkfifo(self.release), self.scratch.mkdir()
        data = scenario(["run"] * 6, **planted("Gate"))
        data["matrix"] = {
            "sessions.main": [planted(op) | {"options": {"intra_op_num_threads": 1}} for op in ("KeepsLock", "Gate")]
        }
        environment = {
            "PLANTED_ENTERED": str(self.entered),
            "PLANTED_RELEASE": str(self.release),
            "TMPDIR": str(self.scratch),
        }
        self.process, self.out = cli.start("run", data, "--strategy=explore", *trials(12), env=environment)
        self.worker = psutil.Process(int(self.entered.read_text()))
        self.family = psutil.Process(self.process.pid).children(recursive=True)

    def finish(self):
        result = finish(self.process, self.out)
        _, alive = psutil.wait_procs(self.family, timeout=30)
        assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        assert [finding["kind"] for finding in result.findings] == ["lock_order"]
        assert (result.case("lock_order") / "case.json").exists()
        return result


@pytest.fixture
def gate(cli, planted):
    return Gate(cli, planted)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_a_valid_partial_report(gate, number):
    gate.process.send_signal(number)
    result = gate.finish()
    assert (result.status, result.report["interrupted"], list(gate.scratch.iterdir())) == (1, True, [])


def test_a_killed_supervisor_takes_its_workers_along_and_leaves_the_trial_on_disk(gate):
    gate.process.kill()
    result = gate.finish()
    assert '"kind":"run"' in next(result.out.glob("running-*.json")).read_text()
    assert list(gate.scratch.iterdir()) == []


@pytest.mark.parametrize("victim", [lambda worker: worker, lambda worker: worker.parent()], ids=["worker", "zygote"])
def test_a_worker_killed_from_outside_is_no_finding(gate, victim):
    gate.entered.unlink()
    victim(gate.worker).kill()
    result = gate.finish()
    assert "killed from outside" in result.text and result.report["trials"] == 12


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


def test_a_full_disk_is_no_broken_profile(cli):
    data = scenario(["run"] * 2000, options=PROFILED)
    result = cli("run", data, "--strategy=stress", *trials(1), preexec_fn=limited(resource.RLIMIT_FSIZE, 1 << 20))
    assert (result.status, result.findings) == (3, []) and "Free some space" in result.text


def test_a_report_that_cannot_be_written_is_a_clear_error(cli):
    # Under the limit are a worker's journal and report.json. Over it is the timeline of 600 steps.
    result = cli("run", scenario(["run"] * 600), *trials(1), preexec_fn=limited(resource.RLIMIT_FSIZE, 45_000))
    assert result.status == 3 and "Check the space" in result.text and result.report["trials"] == 1


def test_running_out_of_memory_is_no_finding(new_lab):
    lab = new_lab()
    subject = lab.prepare(scenario(["run"] * 4, dims={"batch": 200_000}))
    lab.run(subject, threads=subject.threads[:1])
    (worker,) = lab.runner._workers.values()
    process = psutil.Process(worker.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (20 << 20),) * 2)
    with pytest.raises(CannotRun, match="ran out of"):
        lab.run(subject)


def test_an_unwritable_out_is_refused_before_any_work(cli):
    (cli.folder / "file").write_text("mine")
    result = cli("run", "race", "--out=file/below")
    assert result.status == 2 and "Choose another folder" in result.text


def test_out_never_replaces_or_deletes_a_users_files(cli):
    mine = [cli.folder / "here" / name for name in ("notes.txt", "cases/run_error-1/mine.txt", "report.json")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    data = scenario(["run"], ["end_profiling"], options=PROFILED)
    assert cli("run", data, "--out=here").status == 2 and mine[-1].read_text() == "mine"
    mine.pop().unlink()
    assert [cli("run", data, "--out=here", "--set=search.stop_at=run_error").status for _ in range(2)] == [1, 1]
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert len(list((cli.folder / "here/cases").iterdir())) == 3


@pytest.mark.releases
def test_two_runs_at_once_build_one_environment(tmp_path, monkeypatch, release):
    release("1.20.1")
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path))
    told = []
    with ThreadPoolExecutor(2) as pool:
        pythons = set(pool.map(lambda _: choose_runtime("1.20.1", None, told.append).python, range(2)))
    assert len(told) == len(pythons) == 1 and os.path.exists(pythons.pop())


def test_no_network_is_a_clear_message(cli):
    offline = {"ORTSTRESS_CACHE": str(cli.folder / "cache"), "UV_OFFLINE": "1", "UV_CACHE_DIR": str(cli.folder / "uv")}
    result = cli("run", "race", "--ort=1.20.1", env=offline)
    assert result.status == 3 and "out of reach" in result.text
    assert not (cli.folder / "cache/ort-1.20.1").exists()


def test_an_interpreter_without_ort_is_named_and_left_untouched(cli):
    venv.create(cli.folder / "bare")
    before = sorted((cli.folder / "bare").rglob("*"))
    result = cli("run", "race", "--python=bare")
    assert (
        result.status == 3 and "cannot import what a worker needs" in result.text and sys.executable not in result.text
    )
    assert sorted((cli.folder / "bare").rglob("*")) == before
