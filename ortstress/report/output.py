"""The output folder. ortstress replaces its own files there, and never anyone else's."""

import contextlib
import json
import os
import time
from pathlib import Path

from ortstress.data.files import new_folder
from ortstress.errors import BadInput
from ortstress.text import file_name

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
