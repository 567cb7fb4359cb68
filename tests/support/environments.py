"""Cached environments with the GPU wheels, which cannot share one with the CPU wheel."""

import subprocess
import sys
import tomllib

import uv

from ortstress.engine.runtime import cache_folder
from support.lab import ROOT, unavailable


def extra(name):
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][name]


def environment_with(name, requirements):
    home = cache_folder() / "tests" / name
    steps = [
        ["venv", "--allow-existing", "--python", sys.executable, home],
        ["pip", "install", "--python", home, *requirements],
    ]
    for arguments in steps:
        done = subprocess.run([uv.find_uv_bin(), *arguments], capture_output=True, text=True, cwd="/")
        if done.returncode:
            unavailable(f"cannot install {requirements}: {done.stderr[-300:]}")
    return home
