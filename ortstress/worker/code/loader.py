"""Imports the user's code, anew for each trial, so that its globals start afresh as its state does."""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import ortstress
from ortstress.data.code import EVERYTHING, OWN_MODULES, CodePlan
from ortstress.worker.code.kept_sessions import KeptSessions

_NEVER_OWN = tuple(Path(path).resolve() for path in (sysconfig.get_path("stdlib"), *ortstress.__path__))
_INSTALLED = {"site-packages", "dist-packages"}


@functools.cache
def compiled(path: str) -> CodeType:
    return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)


class _Reimporter(SourceFileLoader):
    """Compiles once, and writes no bytecode beside the user's files."""

    def __init__(self, name: str, path: str, owner: "Loader") -> None:
        super().__init__(name, path)
        self._owner = owner

    def get_code(self, fullname: str) -> CodeType:
        return compiled(self.path)

    def exec_module(self, module: ModuleType) -> None:
        self._owner.note_import(self.name, self.path)
        # Native submodules cannot be imported again, and only a first import binds one to its package.
        if hasattr(module, "__path__"):
            for name, child in list(sys.modules.items()):
                parent, _, last = name.rpartition(".")
                if parent == module.__name__:
                    setattr(module, last, child)
        super().exec_module(module)


class Loader:
    def __init__(self, plan: CodePlan) -> None:
        self.plan = plan
        self.sessions = KeptSessions()
        # Every file of the user's own that has been imported.
        self.sources: set[str] = set()
        # The controlled modules that have been imported since the last `forget`, with their files.
        self._imported: dict[str, str] = {}
        # Whether any module that is installed, and not the user's own, has been controlled.
        self.has_installed_packages = False
        # The CPU time of the last import.
        self.import_seconds = 0.0
        self.loads = 0
        self._labels: dict[str, str | None] = {}
        self._is_name_taken = plan.file is not None and plan.module in {*sys.modules, *sys.stdlib_module_names}
        # The controlled packages' folders, and the names of those not found yet: the code may extend sys.path itself.
        self._packages: list[Path] = []
        self.missing = [*plan.control, *([] if plan.file else [plan.module.partition(".")[0]])]

    def activate(self) -> None:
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
                self._labels.clear()

    def load(self) -> ModuleType:
        self.loads += 1
        began = time.thread_time()
        module = self._import()
        self.import_seconds = time.thread_time() - began
        return module

    def _import(self) -> ModuleType:
        if self.plan.file is None:
            return importlib.import_module(self.plan.module)
        name = "your_code" if self._is_name_taken else self.plan.module
        if name in sys.modules:
            return sys.modules[name]
        loader = _Reimporter(name, self.plan.file, self)
        spec = importlib.util.spec_from_file_location(name, self.plan.file, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    def forget(self) -> None:
        for name, file in self._imported.items():
            if self.is_reimported(file):
                sys.modules.pop(name, None)
                parent, _, last = name.rpartition(".")
                if parent in sys.modules and parent not in self._imported:
                    vars(sys.modules[parent]).pop(last, None)
        self._imported.clear()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        self._note_packages(spec)
        if spec is not None and spec.origin and type(spec.loader) is SourceFileLoader and self.label_of(spec.origin):
            spec.loader = _Reimporter(name, spec.origin, self)
        return spec

    def note_import(self, name: str, file: str) -> None:
        self._imported[name] = file
        if self.is_own(file):
            self.sources.add(file)
        else:
            self.has_installed_packages = True

    def label_of(self, file: str) -> str | None:
        """The short name of a controlled file, as in "service.py". None for any other."""
        if file not in self._labels:
            homes = [home.parent for home in self._packages if _lies_in(file, home)]
            if self.is_own(file):
                homes += [Path(root) for root in self.plan.roots if _lies_in(file, root)]
            self._labels[file] = min((Path(file).relative_to(home).as_posix() for home in homes), key=len, default=None)
        return self._labels[file]

    def is_own(self, file: str) -> bool:
        return _is_own(file, self.plan.roots)

    def is_reimported(self, file: str) -> bool:
        if self.label_of(file) is None:
            return False
        return self.plan.reimports >= (OWN_MODULES if self.is_own(file) else EVERYTHING)

    def owns_library(self, file: str) -> bool:
        """Wheels keep the libraries that they bundle beside the package, in NAME.libs."""
        beside = [home.with_name(f"{home.name}.libs") for home in self._packages]
        return self.label_of(file) is not None or any(_lies_in(file, home) for home in beside)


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
