"""The output folder. ortstress replaces its own files there, and never anyone else's."""

import contextlib
import itertools
import json
import os
import time
from pathlib import Path

from ortstress.errors import BadInput
from ortstress.report.text import file_name

OWN_FILES = ("report.json", "report.html", "junit.xml", "log.jsonl", "timeline.json", "attach.json")


def open_output(out: Path | None, name: str) -> Path:
    try:
        if out is None:
            return new_folder(Path("reports"), f"{file_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}")
        out.mkdir(parents=True, exist_ok=True)
        probe = out / f".writable-{os.getpid()}"
        probe.write_text("yes")
        probe.unlink()
    except OSError as error:
        raise BadInput(
            f"cannot write to {out or 'reports'}: {error.strerror}. Choose another folder with --out."
        ) from error
    in_the_way = [each for each in OWN_FILES if os.path.lexists(out / each)]
    if in_the_way and not _holds_a_report(out):
        raise BadInput(f"--out {out}: {in_the_way[0]} is there, and is not from ortstress. Choose another folder.")
    return out


def _holds_a_report(out: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {"format", "verdict", "findings"} <= set(json.loads((out / "report.json").read_bytes()))
    return False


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
        path = folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}"
        with contextlib.suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            return path
    raise AssertionError


def replace_file(path: Path, content: bytes) -> None:
    """Whole or not at all: on a full disk the earlier version stays."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
