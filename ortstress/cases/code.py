"""Puts the user's code in a case: its own modules and the files that it read, laid out as they were."""

import contextlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from ortstress.engine.subject import Subject
from ortstress.errors import BadInput
from ortstress.scenario.model import inspect_model


def pack_code(subject: Subject, data: dict[str, Any], case: Path, copy: Callable[[Path, str], object] | None) -> None:
    """Changes the paths in `data` to match. `copy` takes a file and its place; without it the files are left out."""
    plan, inventory = subject.plan.code, subject.inventory
    if plan is None or inventory is None:
        return
    roots = [Path(root) for root in dict.fromkeys([plan.folder, *plan.roots])]
    outermost = [root for root in roots if not any(other in root.parents for other in roots)]

    def place(path: Path) -> str | None:
        for number, root in enumerate(outermost):
            if path.is_relative_to(root):
                return str(PurePosixPath(f"code-{number}" if number else "code", path.relative_to(root)))
        return None

    for root in roots:
        (case / str(place(root))).mkdir(parents=True, exist_ok=True)
    code = data["code"]
    code["folder"] = place(Path(plan.folder))
    if "path" in code:
        code["path"] = [place(Path(root)) for root in plan.roots]
    if plan.file is not None:
        code["file"] = place(Path(plan.file))
    files = {Path(file) for file in (*inventory.sources, *inventory.data_files, *inventory.models)}
    for model in map(Path, inventory.models):
        with contextlib.suppress(BadInput):
            files.update(model.parent / external for external in inspect_model(model).external_files)
    for file in files:
        if copy is not None and (target := place(file)) is not None and file.is_file():
            copy(file, target)
