"""Notes the files, models and native libraries that the user's code reaches for.

It wraps the functions that open them. An audit hook would see a little more, but would slow every traced call.
"""

import builtins
import contextlib
import ctypes
import functools
import inspect
import io
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import ortstress
from ortstress.adapters.session_hook import Creation, RunCall, listening, listening_to_runs
from ortstress.targets.loading.loader import Loader

_INSTALLATIONS = tuple(os.path.join(each, "") for each in (sys.prefix, sys.base_prefix, *ortstress.__path__))


@dataclass
class Uses:
    files_read: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    # The packages that created a session or ran one, and are not controlled.
    session_holders: set[str] = field(default_factory=set)
    has_pool: bool = False
    starts_programs: bool = False
    model_bytes: int = 0


@contextlib.contextmanager
def noting_uses(loader: Loader) -> Iterator[Uses]:
    import onnxruntime

    uses = Uses()

    def opened(file: object, mode: str = "r", *more: object, **named: object) -> None:
        if "r" in mode:
            uses.files_read += _as_path(file)

    def opened_raw(path: object, flags: int, *more: object, **named: object) -> None:
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_CREAT:
            uses.files_read += _as_path(path)

    def created(creation: Creation, create: Callable[[], None]) -> None:
        create()
        uses.models += _as_path(creation.model)
        uses.model_bytes += (
            len(creation.model) if isinstance(creation.model, bytes) else os.path.getsize(creation.model)
        )
        is_parallel = creation.options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
        uses.has_pool |= is_parallel or creation.options.intra_op_num_threads != 1
        note_holder()

    def ran(call: RunCall, run: Callable[[], Any]) -> Any:
        note_holder()
        return run()

    def note_holder() -> None:
        frame = _caller_outside(("ortstress", "onnxruntime"))
        if loader.label_of(frame.f_code.co_filename) is None:
            uses.session_holders.add(frame.f_globals.get("__name__", "").partition(".")[0])

    def registered(options: object, path: object) -> None:
        uses.libraries += _as_path(path)

    def loaded(library: object, name: object, *more: object, **named: object) -> None:
        frame = _caller_outside(("ortstress", "ctypes", "numpy"))
        if loader.label_of(frame.f_code.co_filename) is not None:
            uses.libraries += _as_path(name)

    def started(*more: object, **named: object) -> None:
        frame = _caller_outside(("ortstress", "subprocess", "asyncio"))
        uses.starts_programs |= loader.label_of(frame.f_code.co_filename) is not None

    with (
        _followed_by(builtins, "open", opened),
        _followed_by(io, "open", opened),
        _followed_by(os, "open", opened_raw),
        _followed_by(ctypes.CDLL, "__init__", loaded),
        _followed_by(subprocess.Popen, "__init__", started),
        listening(created),
        listening_to_runs(ran),
        _followed_by(onnxruntime.SessionOptions, "register_custom_ops_library", registered),
    ):
        yield uses


@contextlib.contextmanager
def _followed_by(owner: object, name: str, note: Callable[..., None]) -> Iterator[None]:
    """Meanwhile, `note` gets the arguments of each call that has succeeded."""
    stored, real = inspect.getattr_static(owner, name), getattr(owner, name)
    notes = [note]

    @functools.wraps(real)
    def call_and_note(*arguments: object, **keywords: object) -> object:
        result = real(*arguments, **keywords)
        for each in notes:
            each(*arguments, **keywords)
        return result

    # A built-in function that the code stores in a class does not bind as a method.
    setattr(owner, name, staticmethod(call_and_note) if inspect.isbuiltin(real) else call_and_note)
    try:
        yield
    finally:
        setattr(owner, name, stored)
        notes.clear()  # a module that was imported meanwhile may have kept the wrapper


def _caller_outside(packages: Sequence[str]) -> FrameType:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in packages:
        frame = frame.f_back
    return frame


def is_users_file(loader: Loader, path: str) -> bool:
    """Also outside the code's folders, as `../.env` is, unless it came with Python or a package."""
    is_installed = path.startswith(_INSTALLATIONS) or "-packages" + os.sep in path
    return not path.endswith(".pyc") and (loader.is_own(path) or not is_installed)


def _as_path(value: object) -> list[str]:
    """Nothing for a file descriptor, or a model's bytes."""
    return [os.fsdecode(value)] if isinstance(value, str | os.PathLike) else []
