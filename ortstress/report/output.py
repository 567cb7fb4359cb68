"""The output folder. ortstress replaces its own files there, and never anyone else's."""

import itertools
import os
import re
import time
from pathlib import Path

from ortstress.errors import BadInput
from ortstress.model.files import new_folder
from ortstress.text import file_name

# How each of our files begins. One of ours in a folder says nothing of the others: pytest writes a junit.xml too.
_BEGINNINGS = {
    "report.json": rb'\{\s*"format": ?\d+,\s*"verdict"',
    "report.html": rb"""<!doctype html>.*content="default-src 'none'; style-src 'unsafe-inline'">\n<title>""",
    "junit.xml": rb'<\?xml[^>]*>\s*<testsuites>\s*<testsuite [^>]*>\s*<properties>\s*<property name="verdict" '
    rb'value="\w+" />\s*<property name="gaps"',
    "log.jsonl": rb'\Z|\{"level":"\w+","keyword":"',
    "timeline.json": rb'\{"traceEvents":\[(\]|\{"ph":"M","name":"process_name","pid":1,)',
    "attach.json": rb'\{\s*"socket"',
}
_BEGINNING_BYTES = 1 << 16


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
    for each in _BEGINNINGS:
        if _is_anothers(out / each, each):
            raise BadInput(f"--out {out}: {each} is there, and is not from ortstress. Choose another folder.")
    return out


def place_for(out: Path, name: str) -> Path:
    """Where to write that file now. Someone else may have taken its name since the run began."""
    others = (out / f"{Path(name).stem}-ortstress-{number}{Path(name).suffix}" for number in itertools.count(1))
    return next(path for path in itertools.chain([out / name], others) if not _is_anothers(path, name))


def _is_anothers(path: Path, name: str) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    try:
        with path.open("rb") as file:
            return not re.match(_BEGINNINGS[name], file.read(_BEGINNING_BYTES), re.DOTALL)
    except OSError:
        return True
