"""Takes this machine's paths out of text that is to be published."""

import contextlib
import dataclasses
import getpass
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

import ortstress

T = TypeVar("T")
_PATH = re.compile(r"(?<![\w.])(?:~|\$VENV)?/[^\s\"'`:,;()\[\]<>]+")
_AFTER_A_PATH = re.compile(r"\+0x[0-9a-f]+$|\.$")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
# The same on every machine, and nobody's own.
_OF_THE_KERNEL = ("/proc/", "/dev/", "/sys/")


def map_texts(value: T, change: Callable[[str], str], keep: Collection[str] = ()) -> T:
    """A copy with every text in it changed, except in the fields named in `keep`."""

    def changed(each: Any) -> Any:
        if type(each) is str:
            return change(each)
        if type(each) in (list, tuple):
            return type(each)(map(changed, each))
        if type(each) is dict:
            return {changed(key): changed(item) for key, item in each.items()}
        if isinstance(each, msgspec.Struct):
            return msgspec.structs.replace(each, **fields(each, each.__struct_fields__))
        if dataclasses.is_dataclass(each) and not isinstance(each, type):
            return dataclasses.replace(each, **fields(each, [field.name for field in dataclasses.fields(each)]))
        return each

    def fields(owner: object, names: Collection[str]) -> dict[str, Any]:
        return {name: changed(getattr(owner, name)) for name in names if name not in keep}

    result: T = changed(value)
    return result


def short_path(path: Path) -> str:
    """For a command: from the working directory, or else from `~`, if it lies there."""
    if path.is_absolute() and path.is_relative_to(Path.cwd()) and Path.cwd() not in home_folder().parents:
        path = path.relative_to(Path.cwd())
    elif path.is_relative_to(home_folder()) and home_folder().name:
        return str("~" / path.relative_to(home_folder()))
    return f"./{path}" if str(path).startswith(("-", "~")) else str(path)


class MachinePaths:
    def __init__(self, python: str = sys.executable, folders: Mapping[Path, str] | None = None) -> None:
        """`python` is the interpreter under test. `folders` has the relative name of each of the user's folders."""
        prefixes = [Path(python).parent.parent, Path(sys.prefix)]
        personal = {home_folder(): "~"} | {each: "$VENV" for each in prefixes if (each / "pyvenv.cfg").exists()}
        self._personal = _Folders(personal)
        # A folder above the home folder would leave that one's name in a relative path.
        own = {folder: name for folder, name in (folders or {}).items() if folder not in home_folder().parents}
        self._known = _Folders(personal | {Path(ortstress.__path__[0]): "ortstress"} | own)
        users = {home_folder().name}
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            users.add(getpass.getuser())
        names = "|".join(map(re.escape, users - {""})) or "(?!)"
        self._user = re.compile(rf"(?<![^\W_])(?:{names})(?![^\W_]|\.\w)")
        self._temporary = os.path.join(tempfile.gettempdir(), "")

    def without_names(self, text: str) -> str:
        """Changes only what names the home folder, the user or the venv."""
        if "/" not in text:
            return text
        return _PATH.sub(lambda path: self._user.sub("$USER", path[0]), self._personal.renamed(text))

    def relative(self, text: str) -> str:
        """Also starts a path from the user's folder that it lies in."""
        return self.without_names(self._known.renamed(text)) if "/" in text else text

    def without_paths(self, text: str) -> str:
        """Also cuts every other path of this machine down to its last part."""
        return self.without_names(_PATH.sub(self._cut, self._known.renamed(text))) if "/" in text else text

    def are_named_in(self, path: Path) -> bool:
        """Whether the file has a path in the home folder or the venv."""
        if not path.stat().st_size:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return any(content.find(os.fsencode(f"{folder}/")) >= 0 for folder in self._personal.names)

    def _cut(self, found: re.Match[str]) -> str:
        path = found[0]
        # A node's name and a path of ORT's build machine look the same, but are not here.
        is_here = path.startswith(("~/", "$VENV/", self._temporary)) or os.path.exists(_AFTER_A_PATH.sub("", path))
        if not is_here or path.startswith(_OF_THE_KERNEL) or "/" not in path.strip("/"):
            return path
        return _INSTALLED.sub(".../", path) if _INSTALLED.match(path) else f".../{Path(path).name}"


class _Folders:
    def __init__(self, names: Mapping[Path, str]) -> None:
        self.names = {
            spelling: name
            for folder, name in names.items()
            for spelling in (os.path.abspath(folder), os.path.realpath(folder))
            if spelling != os.sep
        }
        longest_first = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"(?<![\w.~-])({longest_first})(/|(?![\w-]|\.\w))")

    def renamed(self, text: str) -> str:
        return self._pattern.sub(self._renamed, text)

    def _renamed(self, found: re.Match[str]) -> str:
        name = self.names[found[1]]
        return "" if name == "." and found[2] else name + found[2]


def home_folder() -> Path:
    return Path(os.path.expanduser("~"))
