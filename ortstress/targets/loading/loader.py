"""Imports the user's code, and knows which files are theirs."""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import ortstress
from ortstress.model.code import CodePlan, FoundPackages
from ortstress.scheduler.python_sites import compiled
from ortstress.targets.loading import borrowed

_NEVER_OWN = tuple(Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *ortstress.__path__))
# The cases that `race` has stored import it by this name.
_BORROWED_IN_FORMAT_1 = "ortstress.worker.code.borrowed"
_INSTALLED = {"site-packages", "dist-packages"}


class _OwnSourceLoader(SourceFileLoader):
    """Takes what the worker has compiled, and writes no bytecode beside the user's files."""

    def __init__(self, name: str, path: str, owner: "Loader") -> None:
        super().__init__(name, path)
        self._owner = owner

    def get_code(self, fullname: str) -> CodeType:
        self._owner.sources.add(self.path)
        return compiled(self.path)


class Loader:
    def __init__(self, plan: CodePlan) -> None:
        self.plan = plan
        # Every file of the user's own that has been imported.
        self.sources: set[str] = set()
        # Told of each module that is about to be imported, and whether it is the user's own.
        self.on_import: Callable[[str, bool], None] | None = None
        self.labels: dict[str, str | None] = {}
        self._is_name_taken = plan.file is not None and plan.module in {*sys.modules, *sys.stdlib_module_names}
        # The controlled packages' folders, and the names of those not found yet: the code may extend sys.path itself.
        self._packages: list[Path] = []
        # Those of the packages that were found to hold shared state, and those whose native libraries are left alone.
        self._found: list[Path] = []
        self._lines_only: list[Path] = []
        # By name, until its folder is known: whether its libraries are controlled.
        self._wanted: dict[str, bool] = {}
        self.missing = [*plan.control, *([] if plan.file else [plan.module.partition(".")[0]])]

    def activate(self) -> None:
        sys.modules[_BORROWED_IN_FORMAT_1] = borrowed
        os.chdir(self.plan.folder)
        sys.path[:] = dict.fromkeys([*self.plan.roots, *sys.path])
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if not isinstance(finder, Loader))]
        for top in {name.partition(".")[0] for name in self.missing}:
            with contextlib.suppress(ImportError, ValueError):
                self._note_packages(importlib.util.find_spec(top))

    def _note_packages(self, spec: ModuleSpec | None) -> None:
        for name in self.missing[:]:
            if spec is not None and (homes := _homes_of(name, spec)):
                self.missing.remove(name)
                self._packages += homes
                self.labels.clear()
        if spec is not None and spec.name in self._wanted:
            homes = _homes_of(spec.name, spec)
            self._found += homes
            self._lines_only += [] if self._wanted.pop(spec.name) else homes
            self.labels.clear()

    def control_too(self, found: FoundPackages) -> None:
        """Each takes effect here if it can be found by now, and else when the code imports it."""
        self._wanted = {name: name in found.whole for name in found.names}
        for name in found.names:
            with contextlib.suppress(ImportError, ValueError):
                self._note_packages(importlib.util.find_spec(name))

    def prepare_to_import(self, sources: Sequence[str]) -> None:
        """Compiles them, and lists the folders of `sys.path`, so that no fork has to."""
        for source in sources:
            compiled(source)
        PathFinder.find_spec("no such module")

    def load(self) -> ModuleType:
        if self.plan.file is None:
            return importlib.import_module(self.plan.module)
        name = "your_code" if self._is_name_taken else self.plan.module
        loader = _OwnSourceLoader(name, self.plan.file, self)
        spec = importlib.util.spec_from_file_location(name, self.plan.file, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        self._note_packages(spec)
        if spec is None:
            return None
        places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
        is_own = any(place and self.is_own(place) for place in places)
        if self.on_import is not None:
            self.on_import(name, is_own)
        if is_own and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _OwnSourceLoader(name, spec.origin, self)
        return spec

    def label_of(self, file: str) -> str | None:
        """The short name of a controlled file, as in "service.py". None for any other."""
        if file not in self.labels:
            homes = [home.parent for home in (*self._packages, *self._found) if _lies_in(file, home)]
            if self.is_own(file):
                homes += [Path(root) for root in self.plan.roots if _lies_in(file, root)]
            self.labels[file] = min((Path(file).relative_to(home).as_posix() for home in homes), key=len, default=None)
        return self.labels[file]

    def is_own(self, file: str) -> bool:
        return _is_own(file, self.plan.roots)

    def owns_library(self, file: str) -> bool:
        homes = [*self._packages, *(home for home in self._found if home not in self._lines_only)]
        return self.is_own(file) or _comes_with(file, homes)

    def has_found_library(self, file: str) -> bool:
        return _comes_with(file, self._found)


def _comes_with(library: str, homes: Sequence[Path]) -> bool:
    """Wheels keep the libraries that they bundle beside the package, in NAME.libs."""
    return any(_lies_in(library, home) or _lies_in(library, f"{home}.libs") for home in homes)


def _lies_in(file: str, home: str | Path) -> bool:
    """Or is it. `Path.is_relative_to` takes ten times as long."""
    return f"{file}{os.sep}".startswith(os.path.join(home, ""))


@functools.cache
def _is_own(file: str, roots: tuple[str, ...]) -> bool:
    homes = [root for root in roots if _lies_in(file, root)]
    if not any(_INSTALLED.isdisjoint(Path(file).relative_to(home).parts) for home in homes):
        return False
    return not any(_lies_in(os.path.realpath(file), other) for other in _NEVER_OWN)


def _homes_of(name: str, spec: ModuleSpec) -> list[Path]:
    """The folders of a package, or the file of a plain module, if it lies in this top-level one."""
    top, *inner = name.split(".")
    if top != spec.name:
        return []
    homes = [Path(home, *inner) for home in spec.submodule_search_locations or filter(None, [spec.origin])]
    return [path for home in homes for path in (home, home.with_suffix(".py")) if path.exists()]
