"""On a real scheduler and two workers. Every address is given as loopback: Dask's defaults look outward."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from support.culprits import drifting_at
from support.lab import finish, scenario, trials, unavailable
from support.models import one_node

LOCAL = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
# Python imports no module that stands as None in this table.
DASK_ALONE = "import sys; sys.modules['ortstress'] = None; from dask.__main__ import main; main()"


@pytest.fixture
def cluster(tmp_path, request):
    """The scheduler lacks ortstress, and so do as many workers as the parameter says."""
    try:
        import distributed
    except ImportError:
        unavailable("needs the extra dask")
    home, processes = tmp_path / "cluster", []
    home.mkdir()
    os.mkfifo(home / "entered"), os.mkfifo(home / "release")

    def start(*arguments, gated=False, lacks_ortstress=True):
        gate = {
            "PLANTED_ENTERED": str(home / ("entered" if gated else "absent")),
            "PLANTED_RELEASE": str(home / "release"),
        }
        program = ["-c", DASK_ALONE] if lacks_ortstress else ["-m", "dask"]
        command = [sys.executable, *program, *arguments, *LOCAL, f"--scheduler-file={home / 'address'}"]
        processes.append(subprocess.Popen(command, cwd=home, env=os.environ | gate, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port=0")
        for number, gated in enumerate((True, False)):
            lacks = number < getattr(request, "param", 0)
            start(
                "worker", "--no-nanny", "--nthreads=1", f"--local-directory={home}", gated=gated, lacks_ortstress=lacks
            )
        while not (home / "address").exists() or not (home / "address").read_text().endswith("}"):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads((home / "address").read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, home / "entered", processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_crash_comes_back_as_a_finding_and_the_dask_workers_live(cli, cluster, planted):
    address, _, worker = cluster
    data = scenario(["run"], ["run"], **planted("CheckThenUse"))
    result = cli("run", data, f"--cluster={address}", "--strategy=explore", "--set=search.stop_at=crash", "--budget=3m")
    assert result.finding("crash")["replay"]["hits"] > 0 and worker.poll() is None
    assert "lost" not in result.text


def test_a_sweep_searches_each_model_on_the_cluster(cli, cluster):
    one_node(cli.folder / "sound.onnx", "Relu")
    drifting_at(cli.folder / "drifting.onnx", 0, 1)
    result = cli("sweep", ".", f"--cluster={cluster[0]}", "-j2", "--out=swept")
    result.out = cli.folder / "swept"
    assert [row["verdict"] for row in result.report["models"]] == ["fail", "pass"]


def test_a_killed_worker_loses_no_finding(cli, cluster, planted):
    address, entered, worker = cluster
    data = scenario(["run"] * 6)
    data["matrix"] = {
        "sessions.main": [
            planted(op) | {"options": {"intra_op_num_threads": 1}} for op in ("KeepsLock", "Leak", "Gate")
        ]
    }
    process, out = cli.start("run", data, f"--cluster={address}", "--strategy=explore", *trials(72))
    entered.read_text()  # the gated worker is inside ORT now
    family = psutil.Process(worker.pid).children(recursive=True)
    worker.kill()
    result = finish(process, out)
    assert [finding["kind"] for finding in result.findings] == ["lock_order"] and "was lost" in result.text
    assert all(variant["trials"] for variant in result.report["variants"]), result.text
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, timeout=30)[1])


@pytest.mark.parametrize(("cluster", "status"), [(1, 0), (2, 3)], indirect=["cluster"])
def test_a_worker_that_lacks_ortstress_is_named_as_such(cli, cluster, status):
    result = cli("run", scenario(["run"], ["run"]), f"--cluster={cluster[0]}", "--strategy=stress", *trials(8))
    assert result.status == status and "was lost" not in result.text, result.text
    assert "Each Dask worker needs this ortstress installed" in " ".join(result.text.split())


def test_ctrl_c_ends_the_trials_on_the_cluster(cli, cluster, planted):
    address, entered, worker = cluster
    data = scenario(["run"] * 6, **planted("Gate"))
    process, out = cli.start("run", data, f"--cluster={address}", "--strategy=explore", *trials(10_000))
    entered.read_text()
    family = psutil.Process(worker.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert finish(process, out).report["interrupted"]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, timeout=30)[1])
    assert worker.poll() is None


def test_a_scheduler_that_does_not_answer(cli):
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = cli("run", scenario(["run"]), f"--cluster=tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert result.status == 3 and "no Dask scheduler answers" in result.text
