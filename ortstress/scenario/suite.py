"""The scenario that `ortstress run model.onnx` tries. It stays inside what ORT promises."""

from pathlib import Path
from typing import Any

from ortstress.scenario.model import ModelInfo, inspect_model


def suite_for(path: Path) -> dict[str, Any]:
    model = inspect_model(path)
    callers = {"threads": 3, "steps": ["run", {"run": {"hold": False}}]}
    windows = {"steps": ["start_profiling", {"sleep": "5ms"}, "end_profiling"]}
    churn = {"steps": ["create_session", "run", "drop_session"]}
    session = {"model": str(path.absolute()), "guard": "drain", "dims": _sizes(model)}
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
        "search": {"budget": "30s"},
    }


def _sizes(model: ModelInfo) -> dict[str, list[int]]:
    """Varies what is safe to vary blind: batch sizes, and the lengths of sequences of integers."""
    sizes = {}
    for info in model.inputs.values():
        for axis, dim in enumerate(info.shape or ()):
            if isinstance(dim, str) and dim and axis == 0:
                sizes[dim] = [1, 3]
            elif isinstance(dim, str) and dim and axis == 1 and info.table_rows:
                sizes[dim] = [8, 24]
    return sizes
