"""Holds on to a model as it was loaded, so that a twin made days later is the same model."""

import contextlib
import mmap
import os
import shutil
import stat
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ortstress.errors import CannotRun
from ortstress.model.outline.chance import drawing_operator
from ortstress.model.outline.ort_format import is_ort_header
from ortstress.model.outline.reading import read_outline
from ortstress.model.outline.side_files import DATA_FOLDER_KEY, is_inside, side_files

# A larger model is not copied, since that would slow its program's start and could fill the disk.
MAX_COPIED_BYTES = 1 << 30
# A copy may take this share of the temporary folder's free space, and no more.
_SHARE_OF_FREE_SPACE = 0.25
# A model that is not copied has its files held open, unless that would use up the program's descriptors.
_MAX_OPEN_FILES = 16
# A file younger than this could be written again within one tick of the clock that dates it.
_SETTLED_NS = 10**9

# A file's device, inode, size and time of change.
Version = tuple[int, int, int, int]


def _version(file: str | int) -> Version | None:
    """None for anything but a plain file. What we read from a pipe, ORT would never get."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class _OpenFile:
    """A descriptor that is checked before each use: a daemon closes them all, and their numbers are reused."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._version = _version(descriptor)
        weakref.finalize(self, self._close, descriptor, self._version)

    @staticmethod
    def _close(descriptor: int, version: Version | None) -> None:
        now = _version(descriptor)
        if now and version and now[:2] == version[:2]:
            os.close(descriptor)

    def extract(self, start: int, size: int, target: Path) -> bool:
        """Whether the file was still as it was when it was opened."""
        if _version(self._descriptor) != self._version:
            return False
        with target.open("wb") as file:
            if size:
                # A mapping, because forked processes share the descriptor's position.
                with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content, memoryview(content) as view:
                    file.write(view[start : start + size])
        return _version(self._descriptor) == self._version


@dataclass
class _File:
    # Relative to the model's folder.
    name: str
    path: str
    version: Version
    holder: _OpenFile | None = None
    # Where in the holder it begins.
    start: int = 0

    @property
    def size(self) -> int:
        return self.version[2]


class HeldModel:
    """The copy is one file with no name, so it outlasts any cleaning of /tmp, and goes with the process."""

    def __init__(self, source: str | bytes, config: Mapping[str, str]) -> None:
        """`config` has the session's entries that tell ORT where the side files are."""
        self.source = source
        if isinstance(source, bytes):
            self.name = "model.ort" if is_ort_header(source) else "model.onnx"
            versions, paths = {}, {}
        else:
            self.name = os.path.basename(source)
            # Before it is read, so that a change meanwhile shows.
            versions, paths = {self.name: _version(source)}, {self.name: source}
        outline = read_outline(source) if all(versions.values()) else None
        self.node_count = sum(1 for _ in outline.nodes()) if outline else 0
        # The type of a node whose answer depends on the runs before, or "".
        self.drawing_operator = drawing_operator(outline) if outline else ""
        if outline:
            paths |= side_files(outline, None if isinstance(source, bytes) else source, config)
        self._files: list[_File] = []
        # Files that the model names and the disk lacks. Their content was given to ORT from memory.
        self.missing: list[str] = []
        for name, path in paths.items():
            if version := versions.get(name) or _version(path):
                self._files.append(_File(name, path, version))
            else:
                self.missing.append(name)
        self.is_settled = all(time.time_ns() - file.version[3] > _SETTLED_NS for file in self._files)
        self._is_movable = all(map(is_inside, paths))
        # Whether ORT, given a copy of the model, would take the copies of its side files.
        self._looks_beside = not isinstance(source, bytes) and not config.get(DATA_FOLDER_KEY)
        self._is_copied = self._copy()
        if not self._is_copied and len(self._files) <= _MAX_OPEN_FILES:
            for file in self._files:
                file.holder = _OpenFile(os.open(file.path, os.O_RDONLY))

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files) + (len(self.source) if isinstance(self.source, bytes) else 0)

    @property
    def is_unchanged(self) -> bool:
        return all(_version(file.path) == file.version for file in self._files)

    @property
    def has_copied_weights(self) -> bool:
        return self._is_copied and self._looks_beside and len(self._files) > 1

    def _copy(self) -> bool:
        size = sum(file.size for file in self._files)
        if not 0 < size <= MAX_COPIED_BYTES:
            return False
        try:
            if size > shutil.disk_usage(tempfile.gettempdir()).free * _SHARE_OF_FREE_SPACE:
                return False
            starts = []
            with tempfile.TemporaryFile(prefix="ortstress-") as copy:
                for file in self._files:
                    starts.append(copy.tell())
                    with open(file.path, "rb") as original:
                        shutil.copyfileobj(original, copy)
                copy.flush()
                holder = _OpenFile(os.dup(copy.fileno()))
        except OSError:
            return False
        for file, start in zip(self._files, starts, strict=True):
            file.holder, file.start = holder, start
        return True

    def save(self, folder: Path) -> Path:
        """Write the model and its side files into `folder`, and return the model's path."""
        if not self._is_movable:
            raise CannotRun(f"{self.name} has side files outside its own folder, so it cannot be copied.")
        if isinstance(self.source, bytes):
            (folder / self.name).write_bytes(self.source)
        for file in self._files:
            target = folder / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.holder is not None and file.holder.extract(file.start, file.size, target):
                continue
            if _version(file.path) == file.version:
                shutil.copyfile(file.path, target)
            if _version(file.path) != file.version:
                raise self._changed()
        return folder / self.name

    @contextlib.contextmanager
    def as_loaded(self) -> Iterator[str | bytes]:
        """What to give ORT. Raises, perhaps only on leaving, rather than let another model be used."""
        if self.name in self.missing:
            raise CannotRun(f"{self.source!r} is not a plain file, so it cannot be loaded again. Give ORT its bytes.")
        can_move = self._is_movable and self._looks_beside
        if can_move and (self._is_copied or not self.is_unchanged):
            with tempfile.TemporaryDirectory(prefix="ortstress-", ignore_cleanup_errors=True) as folder:
                yield str(self.save(Path(folder)))
            return
        if self.is_unchanged:
            yield self.source
        if not self.is_unchanged:
            raise self._changed()

    def _changed(self) -> CannotRun:
        path = next((file.path for file in self._files if _version(file.path) != file.version), self.name)
        return CannotRun(
            f"{path} has changed since it was loaded, and no copy of it could be kept. Create the session again."
        )


# Sessions of one unchanged file share its copy.
_held: "weakref.WeakValueDictionary[tuple[str, str], HeldModel]" = weakref.WeakValueDictionary()


def hold(source: str | bytes, config: Mapping[str, str]) -> HeldModel:
    """Call this before ORT loads the model, and check `is_unchanged` after."""
    if isinstance(source, bytes):
        return HeldModel(source, config)
    path = str(Path(source).absolute())
    key = path, config.get(DATA_FOLDER_KEY, "")
    model = _held.get(key)
    if model is None or not (model.is_settled and model.is_unchanged) or model.missing:
        model = _held[key] = HeldModel(path, config)
    return model
