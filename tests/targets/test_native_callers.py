"""Native code that calls ORT's C API is controlled without being named, and so is the ORT that it calls."""

import subprocess

import pytest
from support.lab import ROOT, kinds, replays
from support.models import one_node

from ortstress.model.sites import describe_site
from ortstress.workers.drivers.c_table import wheel_library

# An installed package, which is not in `control`.
PACKAGE = """
import ctypes, os
native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libserver.so"))
"""
SERVICE = """
import sys
sys.path.append({packages!r})
from engine import native

class Racy:
    drains = 0

    def __init__(self):
        native.server_start({model!r}, self.drains)

    def answer(self):
        return native.server_answer(3)

    def stop(self):
        native.server_stop()

class Correct(Racy):
    drains = 1
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, package = tmp_path_factory.mktemp("service"), tmp_path_factory.mktemp("venv") / "site-packages" / "engine"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(PACKAGE)
    (package / "libonnxruntime.so.1").symlink_to(wheel_library())
    sources = [ROOT / "tests/support/native_server.c", package / "libonnxruntime.so.1"]
    flags = ["-std=gnu17", "-O1", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", *flags, *sources, "-o", package / "libserver.so"], check=True)
    one_node(folder / "model.onnx", "Neg", shape=[1, 16])
    text = SERVICE.format(packages=str(package.parent), model=bytes(folder / "model.onnx"))
    (folder / "service.py").write_text(text)
    return lambda setup: {
        "code": {"file": str(folder / "service.py"), "folder": str(folder), "setup": setup},
        "actors": {"client": {"steps": [{"call": "answer"}]}, "admin": {"steps": [{"call": "stop"}]}},
    }


def test_a_session_that_native_code_frees_under_a_run_is_a_crash_that_replays(lab, service):
    found = lab.hunt(lab.prepare(service("Racy")), "crash", trials=100)
    assert found is not None and replays(lab, found, times=3) == 3


def test_the_same_code_with_a_lock_is_stopped_inside_both_libraries_and_passes(lab, service):
    subject, outcomes = lab.prepare(service("Correct")), []
    assert lab.hunt(subject, trials=20, on_outcome=outcomes.append) is None
    assert not any(kinds(outcome) or outcome.history.control_losses for outcome in outcomes)
    sites = {site for outcome in outcomes for call in outcome.history.calls for site in call.sites}
    libraries = {describe_site(site, subject.build.modules).partition("+")[0] for site in sites}
    assert {"libserver", "libonnxruntime"} <= libraries
