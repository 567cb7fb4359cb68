"""Scenarios around a user's code."""

import shutil
import textwrap
from pathlib import Path

from onnx import helper

from support.models import save_model, tensor

WRAPPERS = Path(__file__).parent / "wrappers"
PREDICT = {"call": {"function": "predict", "args": [1, 2, 3]}}


def with_wrappers(folder):
    """Fills the folder with the wrappers and the model that they load."""
    for name in ("racy.py", "correct.py", "timed.py"):
        shutil.copy(WRAPPERS / name, folder)
    save_model(
        folder / "double.onnx", [helper.make_node("Add", ["x", "x"], ["y"])], [tensor("x", [4])], [tensor("y", [4])]
    )
    return folder


def calling(file, setup, *threads, **code):
    """One actor for each list of steps, or else two threads that call `predict`."""
    actors = {f"t{number}": {"steps": list(steps)} for number, steps in enumerate(threads or [[PREDICT], [PREDICT]])}
    return {"code": {"file": str(file), "setup": setup, "folder": str(Path(file).parent), **code}, "actors": actors}


def hunt(lab, data, trials=25):
    return lab.hunt(lab.prepare(data), trials=trials, strategy="shared_state")


def written(folder, source, name="service.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name
