"""Makes a variant self-contained, for a case or for another machine."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from ortstress.cases.record import session_folder
from ortstress.engine.subject import Subject
from ortstress.scenario.sources import scenario_data
from ortstress.text import file_name


class Packer:
    def __init__(self, private: bool) -> None:
        self._private = private
        # Large files are copied once, and linked after that.
        self._copies: dict[Path, Path] = {}

    def pack(self, subject: Subject, folder: Path) -> dict[str, Any]:
        """Copies in all that the scenario refers to, and returns the scenario with paths to match."""
        variant = subject.variant
        data = scenario_data(variant.scenario)
        data.pop("known", None)
        if subject.plan.process.library:
            data["library"] = self._copy(Path(subject.plan.process.library), folder, folder / "native")
        if variant.profiling.active:  # it may have been Python's dev mode that turned profiling on
            data["profiling"] = data.get("profiling", {}) | {"enabled": True}
        for number, (name, session) in enumerate(data["sessions"].items()):
            home, model = session_folder(folder, number), subject.models[name]
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            if "custom_ops" in session:
                libraries = [variant.file("custom_ops", each) for each in session["custom_ops"]]
                session["custom_ops"] = [self._copy(each, folder, folder / "native") for each in libraries]
            if self._private:
                is_builtin = session["model"].startswith("builtin:")
                session["model"] = session["model"] if is_builtin else f"{home.name}/model.onnx"
                session["inputs"] = {
                    k: v for k, v in session.get("inputs", {}).items() if not {"file", "value"} & set(v)
                }
                continue
            session["model"] = self._copy(model.path, folder, home, "model.onnx")
            for external in model.external_files:
                self._copy(model.path.parent / external, folder, home, external)
            for arrays in Path(subject.input_folders[name]).iterdir():
                self._copy(arrays, folder, home, arrays.name)
            for index, spec in enumerate(session.get("inputs", {}).values()):
                if "file" in spec:
                    spec["file"] = self._copy(variant.file("file", spec["file"]), folder, home, f"given-{index}.npy")
        return data

    def _copy(self, source: Path, case: Path, into: Path, name: str | None = None) -> str:
        target = into / (name or file_name(source.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        # ONNX refuses external data that has several hard links.
        is_linkable = name is None or name == "model.onnx" or name.endswith((".npz", ".npy"))
        with contextlib.suppress(OSError, KeyError):
            if is_linkable:
                os.link(self._copies[source], target)
        if not target.exists():
            self._copies[source] = Path(shutil.copyfile(source, target))
        return target.relative_to(case).as_posix()
