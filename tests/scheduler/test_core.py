"""Builds and runs the programs in core/, which test the scheduler through api.h with no Python."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support.lab import ROOT

CORE = ROOT / "ortstress/scheduler/core"
PROGRAMS = Path(__file__).parent / "core"
FLAGS = ["-pthread", "-Wall", "-Werror", "-fwrapv", "-fexceptions", f"-I{CORE}"]


class Build:
    def __init__(self, target, folder):
        self._folder = folder
        listing = [sys.executable, "build_support/core_sources.py", target]
        # With the flags of the real build, as far as they matter: only api.h is exported, and bound at once.
        options = ["-shared", "-fPIC", "-fvisibility=hidden", "-ldl", "-Wl,-z,now"]
        self._core = self._compile("core.so", *subprocess.check_output(listing, cwd=ROOT, text=True).split(), *options)

    def _compile(self, name, *arguments):
        subprocess.run(["cc", *FLAGS, *arguments, "-o", self._folder / name], cwd=ROOT, check=True)
        return self._folder / name

    def run(self, source):
        program = self._compile(source.stem, source, self._core)
        return subprocess.run([program], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module", params=[platform.machine(), "portable"])
def build(request, tmp_path_factory):
    return Build(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("*.c")), ids=lambda path: path.stem)
def test_the_scheduler_keeps_its_promises(build, source):
    done = build.run(source)
    assert (done.returncode, done.stderr) == (0, "")
