"""How often a leak of 64 bytes a call is found under `auto` beside a busy core, and whether its twin passes.

python benchmarks/leak_sensitivity.py [RUNS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import header, row, run, scenario

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.operators import build_operators

CALLERS = {"callers": {"threads": 2, "steps": ["run"]}}


def leak_sensitivity(runs):
    with tempfile.TemporaryDirectory() as folder:
        session = build_operators("leaky.c", Path(folder))
        faulty, twin = (scenario(CALLERS, session=session("LeaksLittle", fixed)) for fixed in (False, True))
        reports = [run(faulty, f"--seed={seed}", "--set=search.stop_at=leak") for seed in range(runs)]
        leaks = [finding for report in reports for finding in report["findings"] if finding["kind"] == "leak"]
        slowest = max((leak["first_seconds"] for leak in leaks), default=0)
        row("A leak of 64 bytes a call, found", f"{len(leaks)} of {runs}", "every time", f"within {slowest:.0f} s")
        report = run(twin)
        row("Its twin", report["verdict"], "pass", f"{len(report['gaps'])} gaps")


if __name__ == "__main__":
    header()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            leak_sensitivity(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
        finally:
            busy.kill()
