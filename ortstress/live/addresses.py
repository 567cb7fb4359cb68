"""Where a process that can be attached to keeps its socket."""

import os
import stat
from pathlib import Path

from ortstress.errors import CannotRun

ADDRESS_FILE = "attach.json"
_SUFFIX = ".sock"


def socket_folder() -> Path:
    """Not TMPDIR or XDG_RUNTIME_DIR, which differ between a service and its owner's shell."""
    return Path(os.environ.get("ORTSTRESS_SOCKETS") or f"/tmp/ortstress-{os.geteuid()}").absolute()


def socket_of(pid: int) -> Path:
    return socket_folder() / f"{pid}{_SUFFIX}"


def require_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise CannotRun(
            f"{folder} is not a folder that only you can open. Remove it, or name another in ORTSTRESS_SOCKETS."
        )


def known_pids() -> list[int]:
    """Some may have died without removing their sockets."""
    folder = socket_folder()
    if not os.path.lexists(folder):
        return []
    require_private(folder)
    return sorted(int(path.stem) for path in folder.glob(f"*{_SUFFIX}") if path.stem.isdecimal() and path.is_socket())
