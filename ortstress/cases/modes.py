"""Opens a case only to those who could read all that it was made from."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

_READ, _ENTER = 4, 1


def mode_for(sources: Iterable[Path], folder: Path) -> int:
    """For the folders of a case. `folder` is its own, newly made, and so shows the umask and the group.

    One mode serves the whole case, since its messages and stacks quote from every source.
    """
    new = folder.stat()
    needs: dict[Path, int] = {}
    for source in map(Path.resolve, sources):
        needs |= dict.fromkeys(source.parent.parents, _ENTER) | needs
        # A case's folder can be listed, so the one that the source lay in must allow that too.
        needs |= {source: _READ, source.parent: _READ | _ENTER}
    group = others = True
    for path, needed in needs.items():
        try:
            status = path.stat()
        except OSError:
            return stat.S_IMODE(new.st_mode) & 0o700
        for_group, for_others = ((status.st_mode >> shift) & needed == needed for shift in (3, 0))
        others &= for_group and for_others
        group &= for_group and (for_others or status.st_gid == new.st_gid)
    return stat.S_IMODE(new.st_mode) & (0o700 | 0o050 * group | 0o005 * others)


def narrow(folder: Path, mode: int) -> None:
    """The folder itself comes last: until then, only its owner can enter it."""
    for parent, _, files in os.walk(folder, topdown=False):
        for file in (Path(parent, name) for name in files):
            file.chmod(file.stat().st_mode & mode)
        os.chmod(parent, mode)
