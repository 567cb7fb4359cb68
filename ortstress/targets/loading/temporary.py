"""Removes the temporary files that the code made in a fork, which ends without running any finalizer."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from typing import Any


def noting_temporary_paths() -> list[str]:
    """The list grows from here on."""
    paths: list[str] = []
    make_file, make_folder = vars(tempfile)["_mkstemp_inner"], tempfile.mkdtemp

    def note_file(*arguments: Any) -> Any:
        descriptor, path = make_file(*arguments)
        paths.append(os.fsdecode(path))
        return descriptor, path

    def note_folder(*arguments: Any, **keywords: Any) -> Any:
        path = make_folder(*arguments, **keywords)
        paths.append(os.path.abspath(os.fsdecode(path)))
        return path

    vars(tempfile).update(_mkstemp_inner=note_file, mkdtemp=note_folder)
    return paths


def remove_temporary(paths: Iterable[str]) -> None:
    """One that was made in a folder of the code's choosing may be meant to last."""
    for path in paths:
        if os.path.dirname(path) == tempfile.gettempdir():
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)
