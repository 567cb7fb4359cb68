"""Writes files whole or not at all, and never over anyone else's."""

import contextlib
import itertools
import os
from pathlib import Path


def new_folder(parent: Path, name: str, always_number: bool = False) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (f"{name}-{number}" if always_number or number > 1 else name)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
    raise AssertionError


def write_new(folder: Path, stem: str, suffix: str, text: str) -> Path:
    for number in itertools.count(1):
        path = folder / (f"{stem}-{number}{suffix}" if number > 1 else f"{stem}{suffix}")
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            replace_file(path, text.encode())
            return path
    raise AssertionError


def replace_file(path: Path, content: bytes) -> None:
    """On a full disk the earlier version stays, and the error names this file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
