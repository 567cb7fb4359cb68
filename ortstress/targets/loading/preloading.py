"""Imports in the worker the libraries that the code needs, so that each fork finds them as they were at import.

A first fork shows which they are. The user's own modules are never imported here, and neither is a library that
starts a thread or creates a session while it is imported: each fork imports those itself.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from types import FrameType

from ortstress.adapters import threads
from ortstress.adapters.session_hook import Creation, listening
from ortstress.adapters.world import OURS, world
from ortstress.targets.loading.loader import Loader


@dataclass(frozen=True)
class Import:
    name: str
    # What the code had added to `sys.path`, and changed in the environment, by then.
    path: tuple[str, ...]
    environment: dict[str, str]


@dataclass
class Imports:
    in_order: list[Import] = field(default_factory=list)
    # Top-level packages that each fork must import itself.
    unfit: set[str] = field(default_factory=set)


class _Unfit(BaseException):
    """No library takes this for an optional import that has failed."""


@contextlib.contextmanager
def _watching(loader: Loader, on_library: Callable[[str], None], on_harm: Callable[[], None]) -> Iterator[None]:
    def on_creation(creation: Creation, create: Callable[[], None]) -> None:
        on_harm()
        create()

    loader.on_import = lambda name, is_own: on_harm() if is_own else on_library(name)
    threads.listeners.append(on_harm)
    try:
        with listening(on_creation):
            yield
    finally:
        threads.listeners.remove(on_harm)
        loader.on_import = None


@contextlib.contextmanager
def noting_imports(loader: Loader) -> Iterator[Imports]:
    imports, first_path, first_environment = Imports(), set(sys.path), dict(os.environ)

    def note(name: str) -> None:
        changed = dict(os.environ.items() - first_environment.items())
        imports.in_order.append(Import(name, tuple(each for each in sys.path if each not in first_path), changed))

    def mark_importers() -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            file = frame.f_code.co_filename
            if frame.f_code.co_name == "<module>" and not (loader.is_own(file) or file.startswith(OURS)):
                imports.unfit.add(frame.f_globals.get("__name__", "").partition(".")[0])
            frame = frame.f_back

    with _watching(loader, note, mark_importers):
        yield imports


@functools.cache
def return_lent_packages() -> None:
    """The worker has borrowed a few packages, such as anyio. Where the interpreter has its own, the code gets those."""
    for finder in sys.meta_path:
        homes = getattr(finder, "lent_homes", {})
        for name in [name for name in homes if name != "ortstress"]:
            own = PathFinder.find_spec(name)
            if own is not None and own.origin != getattr(finder.find_spec(name, None), "origin", None):
                del homes[name]
                for module in [module for module in sys.modules if module.partition(".")[0] == name]:
                    del sys.modules[module]


def succeeded(imports: Imports) -> Imports:
    return Imports([each for each in imports.in_order if each.name in sys.modules], imports.unfit)


def preload(loader: Loader, imports: Imports, show_life: Callable[[], None]) -> None:
    unfit = set(imports.unfit)

    def refuse() -> None:
        raise _Unfit

    world.is_preloading = True
    with _watching(loader, lambda name: refuse() if name.partition(".")[0] in unfit else None, refuse):
        for each in imports.in_order:
            if each.name not in sys.modules:
                show_life()
                _import(each, unfit)
    world.is_preloading = False


def _import(wanted: Import, unfit: set[str]) -> None:
    earlier = set(sys.modules)
    try:
        with _as_the_code_had_it(wanted):
            importlib.import_module(wanted.name)
    except BaseException:
        # What is left of a package whose import was cut off would not be bound to it again.
        cut_off = {name.partition(".")[0] for name in sys.modules.keys() - earlier} - sys.modules.keys()
        unfit |= cut_off
        for name in [name for name in sys.modules if name.partition(".")[0] in cut_off]:
            del sys.modules[name]


@contextlib.contextmanager
def _as_the_code_had_it(wanted: Import) -> Iterator[None]:
    added = [each for each in wanted.path if each not in sys.path]
    earlier = {key: os.environ.get(key) for key, value in wanted.environment.items() if os.environ.get(key) != value}
    sys.path[:0] = added
    os.environ.update(wanted.environment)
    try:
        yield
    finally:
        sys.path[:] = [each for each in sys.path if each not in added]
        for key, value in earlier.items():
            os.environ.pop(key, None) if value is None else os.environ.update({key: value})
