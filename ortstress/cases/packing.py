"""Copies a variant's files into a folder, for a case or for another machine."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from ortstress.cases.layout import Kind, Layout, lay_out
from ortstress.engine.subject import Subject


class Packer:
    def __init__(self) -> None:
        # Large files are copied once, and linked after that. Links share a mode, so that is in the key.
        self._copies: dict[tuple[Path, int], tuple[Path, tuple[int, ...]]] = {}

    def pack(self, subject: Subject, folder: Path) -> dict[str, Any]:
        """Copies in all that the scenario refers to, and returns the scenario with paths to match."""
        layout = lay_out(subject)
        self.copy(layout, folder)
        return layout.scenario

    def copy(self, layout: Layout, folder: Path, mode: int = 0o600) -> None:
        """No copy allows more than `mode`, or than its source."""
        for place in layout.code_folders.values():
            (folder / place).mkdir(parents=True, exist_ok=True)
        for part in layout.parts:
            target, key = folder / part.place, (part.source, mode)
            target.parent.mkdir(parents=True, exist_ok=True)
            # ONNX refuses external data that has several hard links, and a reader may edit a module.
            if part.session is not None and part.kind is not Kind.SIDE_FILE:
                with contextlib.suppress(OSError, KeyError):
                    earlier, version = self._copies[key]
                    # A case that was written again has another model, or other inputs, in that place.
                    if _version_of(earlier) == version:
                        os.link(earlier, target)
            if not target.exists():
                shutil.copyfile(part.source, target)
                target.chmod(part.source.stat().st_mode & mode)
                self._copies[key] = target, _version_of(target)


def _version_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
