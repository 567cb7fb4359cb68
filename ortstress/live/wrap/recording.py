"""Saves a wrapped program's requests, for as long as a visitor asks."""

import threading
import time
import zipfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.errors import CannotRun
from ortstress.live.sink import INFO, WARNING
from ortstress.live.target import Message
from ortstress.live.visitor import Visitor
from ortstress.live.wrap.recorded_settings import settings_of
from ortstress.live.wrap.state import state_of
from ortstress.live.wrap.watched import Watched
from ortstress.profiling.feeds import Feed, copy_feed
from ortstress.profiling.windows import Session

# Of one process's recording, in memory and on disk.
MAX_BYTES = 1 << 30


class Recording:
    def __init__(self, visitor: Visitor, count: int) -> None:
        self._visitor = visitor
        self._folder = visitor.folder()
        # Guards the two counts. It is never held while anything is copied.
        self._counting = threading.Lock()
        self._requests_left = count
        self._bytes_left = MAX_BYTES
        # Copies on their way from the program's threads to the visitor's, each with its time.
        self._copies: deque[tuple[Watched, Message, int, Feed]] = deque()
        self._states: dict[Watched, Message] = {}
        self._saved: dict[Watched, list[Message]] = {}
        # By session: why a request of it was not saved. The visitor hears of each once.
        self._skipped: dict[str, str] = {}
        self._told: set[str] = set()
        self._is_full = False

    def see(self, watched: Watched, session: Session, feed: Mapping[str, Any]) -> None:
        """On the program's thread."""
        if self._requests_left <= 0:
            return
        if reason := _why_not_recorded(watched):
            self._skipped[watched.name] = reason
            return
        copied = copy_feed(session, feed, MAX_BYTES)
        if copied is None:
            self._skipped[watched.name] = "a request is too large, or has inputs that are not arrays in host memory"
            return
        state = self._states.get(watched) or state_of(watched, session)
        with self._counting:
            if self._requests_left <= 0:
                return
            self._bytes_left -= sum(array.nbytes for array in copied.values())
            self._requests_left = self._requests_left - 1 if self._bytes_left > 0 else 0
            self._copies.append((watched, state, time.time_ns(), copied))

    def attend(self) -> None:
        for _ in range(len(self._copies)):
            watched, self._states[watched], when, feed = self._copies.popleft()
            saved = self._saved.setdefault(watched, [])
            path = self._folder / f"request-{id(watched)}-{len(saved)}.npz"
            _save_arrays(path, feed)
            saved.append({"path": str(path), "time_ns": when})
            self._visitor.log(INFO, "run", "recorded", session=watched.name)
        for name in self._skipped.copy().keys() - self._told:
            self._told.add(name)
            self._visitor.log(WARNING, "run", "not_recorded", session=name, reason=self._skipped[name])
        if self._bytes_left <= 0 and not self._copies and not self._is_full:
            self._is_full = True
            self._visitor.log(WARNING, "run", "recording_full", max_bytes=MAX_BYTES)

    def end(self) -> Message:
        with self._counting:
            self._requests_left = 0
        self.attend()
        sessions = []
        for watched, requests in self._saved.items():
            assert watched.twins is not None
            folder = self._folder / f"model-{id(watched)}"
            folder.mkdir(exist_ok=True)
            try:
                model = watched.twins.model.save(folder)
            except CannotRun as error:
                self._visitor.log(WARNING, "run", "not_recorded", session=watched.name, reason=str(error))
                continue
            sessions.append(self._states[watched] | settings_of(watched) | {"model": str(model), "requests": requests})
        return {"sessions": sessions}


def _why_not_recorded(watched: Watched) -> str:
    if watched.calls_of("add_initializer"):
        return "some of its weights were given to ORT from memory"
    return watched.why_not_copied


def _save_arrays(path: Path, feed: Feed) -> None:
    """Not `numpy.savez`, which takes an input named `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(str) if array.dtype == object else array)
