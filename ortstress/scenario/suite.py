"""The scenario that `ortstress run model.onnx` tries. It stays inside what ORT promises."""

import glob
from pathlib import Path
from typing import Any

from ortstress.scenario.carry import usual_carry
from ortstress.scenario.inputs.finding import TEST_DATA
from ortstress.scenario.model import inspect_model
from ortstress.scenario.model_info import MODEL_SUFFIXES


def suite_for(path: Path) -> dict[str, Any]:
    model = inspect_model(path)
    callers = {"threads": 3, "steps": ["run", {"run": {"hold": False}}]}
    windows = {"steps": ["start_profiling", {"sleep": "5ms"}, "end_profiling"]}
    churn = {"steps": ["create_session", "run", "drop_session"]}
    session: dict[str, Any] = {"model": str(path.absolute()), "guard": "drain"}
    if carry := usual_carry(model):
        session["carry"] = carry
    if _has_test_data(path):
        session["samples"] = f"{glob.escape(str(path.absolute().parent))}/{TEST_DATA}"
    return {
        "name": path.stem,
        "sessions": {"main": session},
        "actors": {"callers": callers},
        "matrix": {
            "sessions.main.options.intra_op_num_threads": [1, 2],
            "actors": [
                {"callers": callers | {"threads": 4, "repeat": 2}},
                {"callers": callers, "windows": windows},
                {"callers": callers | {"threads": 2}, "churn": churn},
            ],
        },
    }


def _has_test_data(path: Path) -> bool:
    """Beside several models, the data is that of the one with ONNX's usual name."""
    if not any(path.parent.glob(TEST_DATA)):
        return False
    others = {each.stem for each in path.parent.iterdir() if each.suffix.lower() in MODEL_SUFFIXES} - {path.stem}
    return path.stem.partition(".")[0] == "model" or "model" not in others
