"""Temporary folders, named so that another process can remove them if this one is ended by force."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Not the process id, which containers that share a /tmp also share.
_PREFIX = f"ortstress-{os.urandom(4).hex()}-"


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)


@contextlib.contextmanager
def scratch_until_whole(folder: Path) -> Iterator[None]:
    """Counts a folder elsewhere as scratch while it is filled. Raises FileNotFoundError if it was removed as such."""
    link = Path(tempfile.gettempdir(), f"{_PREFIX}{os.urandom(4).hex()}")
    with contextlib.ExitStack() as unlinking:
        with contextlib.suppress(OSError):  # a full TMPDIR must not cost the folder
            link.symlink_to(folder.absolute())
            unlinking.callback(link.unlink)
        yield


def remove_scratch_folders() -> None:
    """Those of this process, or of the one that it was forked from."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid != os.geteuid():
                continue
            if folder.is_symlink():
                link, folder = folder, folder.readlink()
                # Of this and the writer, only one can remove the link, and so a whole folder is never removed.
                link.unlink()
            shutil.rmtree(folder, ignore_errors=True)
