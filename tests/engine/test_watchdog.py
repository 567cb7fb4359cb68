"""The watchdog counts looks and CPU time, never wall time, so these tests need not wait between looks."""

import subprocess
import sys

import psutil
import pytest

from ortstress.engine.watchdog import LOOK_SECONDS, HangLimits, Watchdog
from ortstress.model.journal import RUNNING, Journal

LOOKS = 5
PATIENCE = HangLimits(asleep_seconds=LOOKS * LOOK_SECONDS, cpu_seconds=0.2)


@pytest.fixture
def journal(tmp_path):
    journal = Journal.create(tmp_path / "journal")
    journal.enter(RUNNING)
    return journal


@pytest.fixture
def start():
    processes = []

    def start(code, status):
        processes.append(psutil.Popen([sys.executable, "-c", f"print(flush=True)\n{code}"], stdout=subprocess.PIPE))
        processes[-1].stdout.readline()
        while processes[-1].status() != status:
            continue
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def looks_until_hang(watchdog, between=lambda: None, most=10 * LOOKS):
    return next((look for look in range(most) if between() or watchdog.sees_hang()), None)


def test_a_process_that_sleeps_look_after_look_is_hung(start, journal):
    process = start("import signal; signal.pause()", psutil.STATUS_SLEEPING)
    assert looks_until_hang(Watchdog(process.pid, journal, PATIENCE)) > LOOKS


def test_one_that_finishes_steps_is_not(start, journal):
    process = start("import signal; signal.pause()", psutil.STATUS_SLEEPING)
    assert looks_until_hang(Watchdog(process.pid, journal, PATIENCE), lambda: journal.enter(RUNNING)) is None


def test_one_that_is_stopped_from_outside_is_not(start, journal):
    process = start("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", psutil.STATUS_STOPPED)
    assert looks_until_hang(Watchdog(process.pid, journal, PATIENCE)) is None


def test_one_that_spins_is_hung_only_after_its_cpu_time(start, journal):
    process = start("while True: pass", psutil.STATUS_RUNNING)
    before = sum(process.cpu_times()[:2])
    assert looks_until_hang(Watchdog(process.pid, journal, PATIENCE), most=10**6) is not None
    assert sum(process.cpu_times()[:2]) - before >= PATIENCE.cpu_seconds
