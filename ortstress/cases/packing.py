"""Makes a variant self-contained, for a case or for another machine."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from ortstress.cases.code import pack_code
from ortstress.cases.record import session_folder
from ortstress.engine.subject import Subject
from ortstress.scenario.inputs.maker import picked_samples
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
        for number, (name, session) in enumerate(data.get("sessions", {}).items()):
            home = session_folder(folder, number)
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            if "custom_ops" in session:
                libraries = [variant.file("custom_ops", each) for each in session["custom_ops"]]
                session["custom_ops"] = [self._copy(each, folder, folder / "native") for each in libraries]
            if self._private:
                _leave_out_data(session, f"{home.name}/{subject.models[name].packed_name}")
            else:
                self._pack_model(subject, name, session, home)
                self._pack_inputs(subject, name, session, home)
        pack_code(
            subject, data, folder, None if self._private else lambda file, to: self._copy(file, folder, folder, to)
        )
        return data

    def _pack_model(self, subject: Subject, name: str, session: dict[str, Any], home: Path) -> None:
        model = subject.models[name]
        session["model"] = self._copy(model.path, home.parent, home, model.packed_name)
        for external in model.external_files:
            self._copy(model.path.parent / external, home.parent, home, external)

    def _pack_inputs(self, subject: Subject, name: str, session: dict[str, Any], home: Path) -> None:
        """A replay takes the stored inputs. The user's own files come too, so that the scenario still runs."""
        variant, case = subject.variant, home.parent
        for arrays in Path(subject.input_folders[name]).iterdir():
            self._copy(arrays, case, home, arrays.name)
        for index, spec in enumerate(session.get("inputs", {}).values()):
            if "file" in spec:
                source = variant.file("file", spec["file"])
                suffix = ".pb" if source.suffix.lower() == ".pb" else ".npy"
                spec["file"] = self._copy(source, case, home, f"given-{index}{suffix}")
        if "samples" in session:
            samples, _ = picked_samples(variant, name, subject.models[name])
            for index, sample in enumerate(samples):
                if sample.is_file():
                    self._copy(sample, case, home / "samples", f"{index}.npz")
                    continue
                (home / "samples" / f"test_data_set_{index}").mkdir(parents=True)
                for file in sample.glob("input_*.pb"):
                    self._copy(file, case, home / "samples" / f"test_data_set_{index}", file.name)
            session["samples"] = [f"{home.name}/samples"]

    def _copy(self, source: Path, case: Path, into: Path, name: str | None = None) -> str:
        target = into / (name or file_name(source.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        # ONNX refuses external data that has several hard links.
        is_linkable = name is None or name in ("model.onnx", "model.ort") or name.endswith((".npz", ".npy"))
        with contextlib.suppress(OSError, KeyError):
            if is_linkable:
                os.link(self._copies[source], target)
        if not target.exists():
            self._copies[source] = Path(shutil.copyfile(source, target))
        return target.relative_to(case).as_posix()


def _leave_out_data(session: dict[str, Any], model: str) -> None:
    if not session["model"].startswith("builtin:"):
        session["model"] = model
    session.pop("samples", None)
    hints = session.get("inputs", {}).items()
    session["inputs"] = {name: hint for name, hint in hints if {"file", "value", "choices"}.isdisjoint(hint)}
