import dataclasses
import signal
import subprocess
import sys

import numpy as np
import pytest
from support.lab import PROFILED, scenario
from support.models import one_node

from ortstress.cases.hit_rate import ending_of, measure_repro
from ortstress.cases.packing import Packer
from ortstress.cases.repro import render_repro
from ortstress.engine.results import Finding
from ortstress.model.providers import CUDA


@pytest.mark.parametrize(
    ("status", "output", "ending"),
    [
        (0, "no failure in 3 tries", ""),
        (1, "FAILED with wrong_output in try 2 on ORT", "wrong_output"),
        (-signal.SIGABRT, "terminate called", "crash"),
        (1, "Timeout (0:00:05)!\nThread", "hang"),
        (-signal.SIGKILL, "", None),
        (1, "SyntaxError: invalid syntax", None),
        (3, "cannot run", None),
    ],
)
def test_an_ending_is_a_fault_only_if_the_script_met_one(status, output, ending):
    assert ending_of(status, output) == ending


def test_another_fault_is_no_hit(tmp_path):
    (tmp_path / "repro.py").write_text("print('FAILED with run_error in try 1'); raise SystemExit(1)")
    sentence = measure_repro(sys.executable, tmp_path, "crash", 0.01)
    assert "failed in 0 of 1 run" in sentence and "another fault (run_error)" in sentence


def write_script(lab, data, folder, kind, **session_changes):
    outcome = lab.run(lab.prepare(data))
    stored, plan = Packer().pack(outcome.subject, folder), outcome.subject.plan
    plan = dataclasses.replace(plan, sessions={"main": dataclasses.replace(plan.sessions["main"], **session_changes)})
    outcome.subject = dataclasses.replace(outcome.subject, plan=plan)
    (folder / "repro.py").write_text(render_repro(Finding(kind, "made up"), outcome, stored))


def run_script(folder, after="pass"):
    """One try."""
    program = f"import runpy, sys; sys.argv[1:] = ['0']; script = runpy.run_path('repro.py'); {after}"
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(("rtol", "status"), [(1e-6, 1), (1e-2, 0)])
def test_the_script_has_the_scenarios_tolerance(lab, tmp_path, rtol, status):
    model = one_node(tmp_path / "m.onnx", "Exp")
    write_script(lab, scenario(["run"], model=model, tolerance={"rtol": rtol}), tmp_path, "wrong_output")
    lengths, answer = np.load(tmp_path / "session-0/reference-0.npz").values()
    np.savez(tmp_path / "session-0/reference-0.npz", lengths, answer * np.float32(1.0002))
    assert run_script(tmp_path).returncode == status


def test_behind_drain_the_script_ends_no_profile_while_a_run_is_in_flight(lab, tmp_path):
    write_script(lab, scenario(["run"], ["end_profiling"], options=PROFILED, guard="drain"), tmp_path, "crash")
    steps = """
import threading
guard, order = script["Guard"](script["SESSIONS"]["main"]["guard"]), []
def end():
    with guard.around("end_profiling"):
        order.append("end")
with guard.around("run"):
    (ender := threading.Thread(target=end)).start()
    while not guard.door.locked() and ender.is_alive():
        pass
    order.append("run")
ender.join()
print(order)
"""
    done = run_script(tmp_path, f"exec({steps!r})")
    assert "no failure in 1 tries" in done.stdout and "['run', 'end']" in done.stdout, done.stdout + done.stderr


def test_a_cuda_script_does_not_fall_back_to_the_cpu(lab, tmp_path):
    # A device that no machine has.
    write_script(lab, scenario(["run"]), tmp_path, "crash", provider=CUDA, provider_options={"device_id": "999"})
    done = run_script(tmp_path)
    assert done.returncode == 3 and "no failure" not in done.stdout
