"""The wheel, built from a copy of the sources and used from another folder."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import uv
from support.lab import ROOT


@pytest.mark.releases
@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_wheel_runs_the_bundled_race_with_or_without_a_compiler(tmp_path, has_compiler):
    source = tmp_path / "source"
    for folder in ("ortstress", "scenarios"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", tmp_path, source]
    subprocess.run(build, env=os.environ | ({} if has_compiler else {"CC": "false"}), check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    options = ["--set=search.trials=60", "--set=sessions.*.guard=drain", "--budget=5m"]
    command = [sys.executable, "-m", "ortstress", "run", "race", *options]
    done = subprocess.run(command, cwd=tmp_path / "installed", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("the C core was not built" in done.stdout) is not has_compiler
