"""When the machine fails, ORT is not blamed, the findings stay, and no process is left behind."""

import os
import resource
import signal
import sys

import psutil
import pytest
from support.campaigns import limited
from support.lab import PROFILED, finish, scenario, trials

from ortstress.campaign.events import Bus
from ortstress.campaign.run import Run
from ortstress.campaign.supervisor import Supervisor
from ortstress.campaign.tally import Tally
from ortstress.engine.runtime import Runtime
from ortstress.errors import CannotRun
from ortstress.scenario.sources import read_variants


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


def test_a_full_disk_is_no_broken_profile(cli):
    data = scenario(["run"] * 2000, options=PROFILED)
    result = cli("run", data, "--strategy=stress", *trials(1), preexec_fn=limited(resource.RLIMIT_FSIZE, 1 << 20))
    assert (result.status, result.findings) == (3, []) and "Free some space" in result.text


def test_running_out_of_memory_is_no_finding(new_lab):
    lab = new_lab()
    subject = lab.prepare(scenario(["run"] * 4, dims={"batch": 200_000}))
    lab.run(subject, threads=subject.threads[:1])
    (worker,) = lab.runner._workers.values()
    process = psutil.Process(worker.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (20 << 20),) * 2)
    with pytest.raises(CannotRun, match="ran out of"):
        lab.run(subject)


def test_the_supervisor_never_loads_ort(cli):
    result = cli("run", scenario(["run"]), *trials(1), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.status == 0 and "ortstress.campaign.run" in result.text and " onnxruntime\n" not in result.text


def test_a_fault_of_our_own_is_inconclusive_and_names_its_place():
    class Broken(Run):
        def perform(self, runners):
            raise KeyError("ours")

    with Supervisor(Runtime(sys.executable)) as supervisor:
        report = supervisor.supervise(Broken(read_variants("race"), Tally(Bus())))
    assert report.exit_status == 3
    assert "ortstress itself failed" in report.reason and "test_supervisor.py:" in report.reason
