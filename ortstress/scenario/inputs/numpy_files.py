"""Opens .npy and .npz files so that an array's size is known before it is read, and an unused one is never read."""

import contextlib
import functools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ortstress.model.tensors import Array


class StoredArray:
    def __init__(self, open_stream: Callable[[], IO[bytes]]) -> None:
        self._open = open_stream

    @functools.cached_property
    def layout(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        with self._open() as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)
        return shape, dtype

    def read(self) -> Array:
        with self._open() as stream:
            return npy.read_array(stream, allow_pickle=False)


def holds_one_array(path: Path) -> bool:
    """By its content, since a case stores every sample under one suffix."""
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    if holds_one_array(path):
        yield {"arr_0": StoredArray(lambda: path.open("rb"))}
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name.removesuffix(".npy"): StoredArray(functools.partial(archive.open, name)) for name in names}
