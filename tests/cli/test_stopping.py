"""A signal ends a command whatever it is in the middle of. Nothing here would ever end by itself."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from support.lab import finish, scenario
from support.models import one_node

pytestmark = pytest.mark.slow
SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
PROGRAM = """
import ctypes, os, signal, subprocess, sys, threading
import ortstress.cli.running, ortstress.cli.main
from ortstress.cli.stopping import go_on_after_ctrl_c
from ortstress.model.scratch import scratch_folder

def stuck(request):
    scratch = scratch_folder()
    child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"], start_new_session=True)
{body}

ortstress.cli.running.run_scenario = stuck
ortstress.cli.main.main()
"""
# A second lock of one mutex never returns, and PyDLL keeps the GIL meanwhile.
HOLDS_THE_GIL = """
libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
libc.pthread_mutex_lock(mutex)
def lock():
    os.write(1, b"%d\\n" % child.pid)
    libc.pthread_mutex_lock(mutex)
threading.Thread(target=lock).start()
while True:
    try:
        threading.Event().wait()
    except KeyboardInterrupt:
        pass
"""
LEAVES_A_THREAD = """
threading.Thread(target=threading.Event().wait).start()
os.write(1, b"%d\\n" % child.pid)
threading.Event().wait()
"""


def start(body, scratch):
    program = PROGRAM.format(body=textwrap.indent(body, "    "))
    return subprocess.Popen(
        [sys.executable, "-c", program, "run", "race"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def assert_gone(processes):
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(processes, timeout=5)[1])


@SIGNALS
@pytest.mark.parametrize("body", [HOLDS_THE_GIL, LEAVES_A_THREAD], ids=["gil", "thread"])
def test_a_stuck_command_ends_and_leaves_no_process_and_no_folder(tmp_path, body, number):
    process = start(body, tmp_path)
    child = psutil.Process(int(process.stdout.readline()))
    assert list(tmp_path.iterdir())
    os.killpg(process.pid, number)  # as a terminal does
    text = process.communicate(timeout=60)[0]
    assert (process.returncode, text, list(tmp_path.iterdir())) == (3, "error: interrupted\n", [])
    assert_gone([child])


def test_a_ctrl_c_that_was_asked_for_does_not_end_the_command(tmp_path):
    body = """
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    go_on_after_ctrl_c()
os.write(1, b"%d\\n" % child.pid)
return 0
"""
    process = start(body, tmp_path)
    child = psutil.Process(int(process.stdout.readline()))
    # A command that counts as stopped takes its processes along.
    assert process.wait(timeout=60) == 0 and child.status() != psutil.STATUS_ZOMBIE
    child.kill()


@SIGNALS
def test_a_run_that_is_stuck_in_set_up_still_writes_its_reports(cli, number):
    sample, scratch = cli.folder / "sample.npz", cli.folder / "tmp"
    os.mkfifo(sample), scratch.mkdir()
    data = scenario(["run"], model=one_node(cli.folder / "m.onnx", "Relu"), samples=str(sample))
    process, out = cli.start("run", data, env={"TMPDIR": str(scratch)})
    with sample.open("wb"):  # set-up now waits for the sample's first bytes
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        result = finish(process, out)
    assert result.status == 3 and result.report["interrupted"]
    assert list(scratch.iterdir()) == [] and not list(out.glob("running-*"))
    assert_gone(family)
