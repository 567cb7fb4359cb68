"""Temporary folders, named so that another process can remove them if this one is ended by force."""

import os
import shutil
import tempfile
from pathlib import Path

# Not the process id, which containers that share a /tmp also share.
_PREFIX = f"ortstress-{os.urandom(4).hex()}-"


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)


def remove_scratch_folders() -> None:
    """Those of this process, or of the one that it was forked from."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        shutil.rmtree(folder, ignore_errors=True)
