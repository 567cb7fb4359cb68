"""For benchmarks that drive trials themselves, with the tests' planted libraries and scenarios."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.lab import Lab  # noqa: E402

from ortstress.engine.runtime import choose_runtime  # noqa: E402
from ortstress.scenario.tree import read_tree  # noqa: E402


@contextlib.contextmanager
def new_lab(ort=None):
    """A lab, and a folder for models."""
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(choose_runtime(ort, None, print).python, Path(folder))
        with lab.runner:
            yield lab, Path(folder)


def known_faults():
    """By name: the scenario, the kinds of its fault, and the release that has it."""
    scenarios = {path.stem: read_tree(path).plain() for path in sorted((ROOT / "scenarios" / "known").glob("*.yaml"))}
    return {
        name: (data, data["x-fault"]["kinds"], data["x-fault"]["fails"].get("ort")) for name, data in scenarios.items()
    }


def table(*headers):
    print("| " + " | ".join(headers) + " |\n" + "|---" * len(headers) + "|", flush=True)


def cells(*values):
    print("| " + " | ".join(map(str, values)) + " |", flush=True)
