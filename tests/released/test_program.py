"""A program written against release 0.1.0 still works. Never edit this file, or user_program.py, to fit a change."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_program_written_against_the_released_names_and_flags_passes(tmp_path):
    (tmp_path / "test_user.py").write_text((Path(__file__).parent / "user_program.py").read_text())
    (tmp_path / "test_calm.yaml").write_text(
        "sessions: {main: {model: 'builtin:mlp', options: {intra_op_num_threads: 1}}}\n"
        "actors: {callers: {threads: 2, steps: [run]}}\n"
        "search: {strategy: explore, trials: 12}\n"
    )
    options = [f"--ortstress-python={sys.executable}", "--ortstress-budget=5m", "--ortstress-out=results"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "6 passed" in done.stdout, done.stdout + done.stderr
    assert list(tmp_path.glob("results/*/report.json"))
