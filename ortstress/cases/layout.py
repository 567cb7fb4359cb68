"""Says which files make a variant self-contained, and where each goes."""

import contextlib
import enum
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from ortstress.cases.machine_paths import MachinePaths, home_folder
from ortstress.engine.subject import Subject
from ortstress.errors import BadInput
from ortstress.model.code import CodePlan, Inventory
from ortstress.model.providers import names_a_library
from ortstress.model.sites import noted_libraries
from ortstress.scenario.harness import Harness
from ortstress.scenario.model_info import MODEL_SUFFIXES
from ortstress.scenario.sources import scenario_data
from ortstress.text import file_name

_SYSTEM_FOLDERS = ("/opt", "/usr/local", "/var")


class Kind(enum.Enum):
    MODULE = enum.auto()
    # An array that a function given to `race` captures: a constant of the module that is written for it.
    CAPTURED = enum.auto()
    LIBRARY = enum.auto()
    MODEL = enum.auto()
    # Weights, or whatever else a model keeps beside it.
    SIDE_FILE = enum.auto()
    # Any other file that the user's code read.
    DATA = enum.auto()
    # A sample, or an input's `file`, as the user gave it.
    REQUEST = enum.auto()
    # An input or a reference answer, as set-up stored it.
    ARRAYS = enum.auto()


@dataclass(frozen=True)
class Part:
    kind: Kind
    source: Path
    # From the case's folder.
    place: str
    session: str | None = None


@dataclass
class Layout:
    # With paths to match.
    scenario: dict[str, Any]
    parts: list[Part] = field(default_factory=list)
    # The place of each folder that the user's code runs in or imports from.
    code_folders: dict[Path, str] = field(default_factory=dict)


def session_folder(number: int) -> str:
    """By position: a session's name is the user's text, and no file name."""
    return f"session-{number}"


def lay_out(subject: Subject) -> Layout:
    variant = subject.variant
    layout = Layout(scenario_data(variant.scenario))
    data = layout.scenario
    data.pop("known", None)
    if subject.plan.process.library:
        data["library"] = _add_library(layout, Path(subject.plan.process.library))
    if variant.profiling.active:  # it may have been Python's dev mode that turned profiling on
        data["profiling"] = data.get("profiling", {}) | {"enabled": True}
    for number, (name, session) in enumerate(data.get("sessions", {}).items()):
        if "custom_ops" in session:
            libraries = [variant.file("custom_ops", each) for each in session["custom_ops"]]
            session["custom_ops"] = [_add_library(layout, each) for each in libraries]
        if names_a_library(session.get("provider", "")):
            session["provider"] = _add_plugin(layout, subject, variant.file("provider", session["provider"]))
        _add_session(layout, subject, name, session_folder(number))
    if subject.plan.code is not None and subject.inventory is not None:
        _add_code(layout, subject.plan.code, subject.inventory)
    layout.parts = list({part.place: part for part in reversed(layout.parts)}.values())[::-1]
    return layout


def _add_library(layout: Layout, library: Path) -> str:
    layout.parts.append(Part(Kind.LIBRARY, library, f"native/{file_name(library.name)}"))
    return layout.parts[-1].place


def _add_plugin(layout: Layout, subject: Subject, library: Path) -> str:
    """One that loads more libraries from around itself would not find them from the case, so it stays where it is."""
    around = library.resolve().parent.parent
    loaded = [Path(path) for path in noted_libraries().values()]
    others = [path.resolve() for path in loaded if path.name in subject.build.modules and path.name != library.name]
    return str(library) if any(path.is_relative_to(around) for path in others) else _add_library(layout, library)


def _add_session(layout: Layout, subject: Subject, name: str, home: str) -> None:
    session, model = layout.scenario["sessions"][name], subject.models[name]

    def add(kind: Kind, source: Path, place: str) -> str:
        layout.parts.append(Part(kind, source, f"{home}/{place}", name))
        return f"{home}/{place}"

    session["model"] = add(Kind.MODEL, model.path, model.packed_name)
    for external in model.external_files:
        add(Kind.SIDE_FILE, model.path.parent / external, external)
    for arrays in sorted(Path(subject.input_folders[name]).iterdir()):
        add(Kind.ARRAYS, arrays, arrays.name)
    # By number, since a request's file may be named after a customer.
    for index, spec in enumerate(session.get("inputs", {}).values()):
        if "file" in spec:
            source = subject.variant.file("file", spec["file"])
            spec["file"] = add(Kind.REQUEST, source, f"given-{index}{source.suffix.lower()}")
    if "samples" in session:
        from ortstress.scenario.inputs.maker import picked_samples

        session["samples"] = []
        for index, sample in enumerate(picked_samples(subject.variant, name, model)[0]):
            if sample.is_file():
                session["samples"].append(add(Kind.REQUEST, sample, f"samples/{index}{sample.suffix.lower()}"))
                continue
            session["samples"].append(f"{home}/samples/test_data_set_{index}")
            for file in sample.glob("input_*.pb"):
                add(Kind.REQUEST, file, f"samples/test_data_set_{index}/{file.name}")


def _add_code(layout: Layout, plan: CodePlan, inventory: Inventory) -> None:
    """Its files are laid out as they were."""
    roots = [Path(root) for root in dict.fromkeys([plan.folder, *plan.roots])]
    folders = [*roots, *_projects_around(roots, map(Path, inventory.data_files))]
    # From a folder above the home folder, a path would name the user.
    holders = [folder for folder in folders if folder not in home_folder().parents]
    outermost = [folder for folder in folders if not any(other in folder.parents for other in holders)]

    def place(path: Path) -> str | None:
        root = max((root for root in outermost if path.is_relative_to(root)), default=None)
        if root is None:
            return None
        number = outermost.index(root)
        return str(PurePosixPath(f"code-{number}" if number else "code", path.relative_to(root)))

    layout.code_folders = {root: str(place(root)) for root in folders}
    code = layout.scenario["code"]
    code["folder"] = place(Path(plan.folder))
    if "path" in code:
        code["path"] = [place(Path(root)) for root in plan.roots]
    if plan.file is not None:
        code["file"] = place(Path(plan.file))
    for file, kind in sorted(_files_of(plan, inventory).items()):
        if (target := place(file)) is not None and file.is_file():
            layout.parts.append(Part(kind, file, target))


def _projects_around(roots: Sequence[Path], files: Iterable[Path]) -> list[Path]:
    """The folders above the code from which it reaches files, as with `../models/a.onnx`.

    A file that shares only a common folder with the code is taken to be reached by its full path.
    """
    common = {home_folder(), Path(tempfile.gettempdir()).resolve(), *map(Path, _SYSTEM_FOLDERS)}
    common |= {parent for folder in common for parent in folder.parents}
    names, projects = MachinePaths(), []
    for file in files:
        around = [Path(os.path.commonpath([root, file])) for root in roots]
        nearest, root = max(zip(around, roots, strict=True), key=lambda pair: len(pair[0].parts))
        ways = f"/{root.relative_to(nearest)} /{file.relative_to(nearest)}"
        if not any(map(file.is_relative_to, roots)) and nearest not in common and names.without_names(ways) == ways:
            projects.append(nearest)
    return list(dict.fromkeys(projects))


def _files_of(plan: CodePlan, inventory: Inventory) -> dict[Path, Kind]:
    kinds = dict.fromkeys(map(Path, inventory.data_files), Kind.DATA)
    harness = Harness(Path(plan.file or "").parent).file
    if str(harness) == plan.file:
        kinds |= {file: Kind.CAPTURED for file in kinds if file.parent == harness.parent and file.suffix == ".npy"}
    kinds |= {file: Kind.LIBRARY for file in kinds if str(file) in inventory.libraries}
    kinds |= dict.fromkeys(map(Path, inventory.models), Kind.MODEL)
    # A session may also be made of bytes that the code read itself.
    for model in [file for file, kind in kinds.items() if kind is Kind.MODEL or file.suffix.lower() in MODEL_SUFFIXES]:
        from ortstress.scenario.model import inspect_model

        with contextlib.suppress(BadInput, OSError):
            kinds |= {model.parent / name: Kind.SIDE_FILE for name in inspect_model(model).external_files}
            kinds[model] = Kind.MODEL
    return kinds | dict.fromkeys(map(Path, inventory.sources), Kind.MODULE)
