"""The package, built from a copy of the sources and used from another folder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import uv
from support.lab import ROOT


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for folder in ("ortstress", "scenarios", "build_support"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    (source / "ortstress/scheduler/core/linux/deeper").mkdir()
    (source / "ortstress/scheduler/core/linux/deeper/shipped.h").touch()
    return source


def environment(has_compiler):
    return os.environ if has_compiler else os.environ | {"PATH": "/no/programs", "CC": ""}


def build(source, has_compiler):
    """First an sdist, and from that the wheel."""
    command = [uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", source.parent, source]
    return subprocess.run(command, env=environment(has_compiler), capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.releases
@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_wheel_stops_threads_inside_ort_with_or_without_a_compiler(source, tmp_path, has_compiler):
    built = build(source, has_compiler)
    assert built.returncode == 0, built.stderr
    assert ("ziglang" in built.stderr) is not has_compiler
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    assert (tmp_path / "installed/ortstress/scheduler/core/linux/deeper/shipped.h").exists()
    assert (tmp_path / "installed/ortstress/live/lttng/provider.c").exists()
    options = ["--strategy=explore", "--set=search.stop_at=run_error", "--budget=5m", "--out=out"]
    command = [sys.executable, "-m", "ortstress", "run", "known/end-inside-run", *options]
    done = subprocess.run(command, cwd=tmp_path / "installed", capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads((tmp_path / "installed/out/report.json").read_text())
    assert report["ort"]["control"] == "instructions" and report["findings"][0]["kind"] == "run_error"


@pytest.mark.slow
@pytest.mark.releases
def test_a_core_that_does_not_compile_fails_the_build_with_the_compilers_message(source, tmp_path):
    (source / "ortstress/scheduler/core/linux/deeper/broken.h").write_text("#error this file is broken\n")
    (source / "ortstress/scheduler/core/linux/deeper/broken.c").write_text('#include "broken.h"\n')
    built = build(source, has_compiler=True)
    assert built.returncode != 0 and "this file is broken" in built.stderr
    assert list(tmp_path.glob("*.whl")) == []


@pytest.mark.parametrize(("compiler", "works"), [("cc", True), ("cc -nostdinc", False), ("/no/such/cc", False)])
def test_a_compiler_counts_only_if_it_can_build_a_library(compiler, works):
    program = "import core_compiler; print(core_compiler.system_compiler() is not None)"
    variables = os.environ | {"CC": compiler, "PYTHONPATH": str(ROOT / "build_support")}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).strip() == str(works)
