"""What the scheduler cannot reach in the user's code is a gap that names it."""

import subprocess

import pytest
from support.campaigns import run_here
from support.code import calling, written

SERVICES = """
    import _thread, asyncio, ctypes, os, queue, select, sys, threading

    class Plain:
        def predict(self, value):
            return value

    class WaitsForSocket(Plain):
        def predict(self, value):
            select.select([], [], [], 30)
            return value

    class ThreadAtPipe(Plain):
        def __init__(self):
            threading.Thread(target=os.read, args=(os.pipe()[0], 1), daemon=True).start()
            _thread.start_new_thread(queue.Queue().get, ())

    class WaitsUnseen(Plain):
        def predict(self, value):
            ctypes.CDLL(None).usleep(300_000)
            return value

    class CalledBack(Plain):
        def __init__(self):
            sys.path.append("site-packages")
            from device import later

            self.later = later

        def predict(self, value):
            done = threading.Event()
            self.later(done.set)
            return done.wait(60) and value

    class KeepsAFile(Plain):
        def predict(self, value):
            with open("runs", "a") as file:
                file.write("x" * value)
            for _ in range(os.path.getsize("runs")):
                threading.Event().wait(1)
            return value
"""
DEVICE = """
    import ctypes

    library = ctypes.CDLL("./site-packages/libdevice.so")
    # The library's thread is still inside a callback when its waiter goes on, so none may be freed.
    callbacks = []

    def later(function):
        callback = ctypes.CFUNCTYPE(None)(function)
        callbacks.append(callback)
        library.later(callback)
"""
LIBRARY = """
    #include <pthread.h>
    #include <unistd.h>
    static void* work(void* callback) { usleep(5000); ((void (*)(void))callback)(); return 0; }
    void later(void* callback) { pthread_t thread; pthread_create(&thread, 0, work, callback); }
"""


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uncontrolled")
    library = written(folder, DEVICE, "site-packages/device.py").with_name("libdevice.so")
    subprocess.run(["cc", "-shared", "-fPIC", written(folder, LIBRARY, "device.c"), "-o", library], check=True)
    return written(folder, SERVICES)


def gaps(lab, services, service):
    search = {"strategy": "explore", "trials": 6, "budget": "10m"}
    report = run_here(lab, calling(services, service) | {"search": search})
    assert not report.findings
    return [gap.message for gap in report.gaps if gap.kind in ("control_lost", "check_gave_up")]


@pytest.mark.parametrize(
    ("service", "words"),
    [
        ("WaitsUnseen", "lost control"),
        ("CalledBack", "ran your Python outside the schedule"),
        ("KeepsAFile", "made different choices in two runs"),
    ],
)
def test_each_cause_is_named(lab, services, service, words):
    assert any(words in gap for gap in gaps(lab, services, service))


@pytest.mark.parametrize("service", ["Plain", "WaitsForSocket", "ThreadAtPipe"])
def test_code_that_is_wholly_controlled_has_no_such_gap(lab, services, service):
    assert gaps(lab, services, service) == []
