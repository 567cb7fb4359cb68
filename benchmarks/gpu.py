"""For a machine with an NVIDIA GPU: the real-GPU tests, then each stream's latency with and without capture."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
ORTSTRESS = [sys.executable, "-m", "ortstress"]

# The scenario first: without a usable GPU it stops here, with the reason.
for command in (
    [*ORTSTRESS, "run", "cuda-graphs", "--set=search.trials=1"],
    [sys.executable, "-m", "pytest", "tests/workers/test_real_gpu.py"],
    [
        *ORTSTRESS,
        "run",
        "cuda-graphs",
        "--set=load.duration=10s",
        "--set=sessions.lane.options.enable_profiling=false",
        "--set=actors.profiler.steps=[{sleep: 1s}]",
    ],
):
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)
