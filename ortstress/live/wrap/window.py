"""A detailed window on a wrapped program: a twin for each session, and one bound on the events of them all.

ORT does not say how many events it holds. So a session's cost is measured once, on a twin that is
thrown away, and the window counts runs.
"""

import contextlib
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ortstress.data.plan import WEBGPU
from ortstress.errors import CannotRun
from ortstress.live.target import Message
from ortstress.live.wrap.room import require_room
from ortstress.live.wrap.watched import Run, Watched
from ortstress.profiling.twins import Twin, return_free_memory
from ortstress.profiling.windows import Session, TwinWindow, unique_prefix

# Held while a twin loads.
loading = threading.RLock()
# For a session whose requests cannot be repeated. Few models have more nodes.
_ASSUMED_EVENTS = 1000
# The lines of a trace that belong to no run: two brackets, and two events for loading.
_OTHER_LINES = 4
# How the names of the provider options that turn graph capture on end.
_CAPTURE_OPTIONS = ("enable_cuda_graph", "cuda_graph_enable", "enable_hip_graph")


@dataclass(frozen=True)
class Cost:
    events: int = _ASSUMED_EVENTS
    # For a model with a Loop or a Scan, whose events vary with the request: how long those events took.
    nanoseconds: int | None = None


def _why_a_twin_would_harm(watched: Watched) -> str:
    assert watched.twins is not None
    session = watched.session()
    if session is None:
        return "it has been dropped"
    if watched.twins.profiles_itself:
        return "it has enable_profiling set, and a twin would take runs out of its own trace"
    if WEBGPU in session.get_providers():
        return "it is on WebGPU, where ORT can crash if two sessions use the device at once"
    for options in session.get_provider_options().values():
        if any(key.endswith(_CAPTURE_OPTIONS) and value == "1" for key, value in options.items()):
            return "it captures a graph, which another thread's use of the GPU can break"
    return ""


class _SessionWindow(TwinWindow):
    def __init__(self, owner: "DetailedWindow", watched: Watched, twin: Twin) -> None:
        waiting = [twin]
        super().__init__(None, "", lambda prefix: waiting.pop())
        self.watched = watched
        # Changed by `admit`, which the guard calls under its mutex.
        self.admitted = 0
        # Changed by the visitor's thread only.
        self.traced = 0
        self.busy_ns = 0
        self._has_room = owner.has_room

    @property
    def events(self) -> float:
        cost = self.watched.cost or Cost()
        by_time = self.busy_ns / cost.nanoseconds if cost.nanoseconds else 0
        return cost.events * max(self.admitted, by_time)

    def admit(self) -> Session:
        if not self._has_room():
            return None
        self.admitted += 1
        return super().admit()


class DetailedWindow:
    def __init__(self, sessions: list[Watched], max_events: int, folder: Path) -> None:
        self._max_events = max_events
        self._folder = folder
        self._parts: list[_SessionWindow] = []
        # By session: why it has no twin.
        self.left_out: dict[str, str] = {}
        # When the bound was reached, by the monotonic clock.
        self.full_at: int | None = None
        for watched in sessions:
            try:
                self._parts.append(self._prepare(watched))
            except Exception as error:  # ORT's own, from loading
                self.left_out[watched.name] = " ".join(str(error).split()).rstrip(".")
        if not self._parts:
            return_free_memory()
            reasons = "".join(f" {name}: {reason}." for name, reason in self.left_out.items())
            raise CannotRun(f"no session can take a detailed window.{reasons or ' There is none at present.'}")
        # Only now, so that the first twin does not use up the bound while the last one loads.
        for part in self._parts:
            part.watched.guard.start(part)

    def _prepare(self, watched: Watched) -> _SessionWindow:
        if reason := watched.why_not_copied or _why_a_twin_would_harm(watched):
            raise CannotRun(reason)
        self._measure(watched)
        return _SessionWindow(self, watched, self._load(watched))

    def _load(self, watched: Watched) -> Twin:
        assert watched.twins is not None
        require_room(watched.twins.model.size, watched.first_run_bytes, self._max_events, self._folder)
        with loading:
            return watched.twins(unique_prefix(str(self._folder / watched.name)))

    def _measure(self, watched: Watched) -> None:
        """This needs a request, so for a session that has had none it waits until `attend`."""
        assert watched.twins is not None
        if watched.cost is not None or watched.wants_sample:
            return
        if watched.twins.sample is None:
            watched.cost = Cost()
            return
        twin = self._load(watched)
        runs, path = twin.warm_up_runs, twin.end_profiling(keep_warm_up=True)
        lines, has_loop = 0, False
        with open(path, "rb") as file:
            for line in file:
                lines += 1
                has_loop |= b'"Loop"' in line or b'"Scan"' in line
        os.unlink(path)
        if runs:
            watched.cost = Cost((lines - _OTHER_LINES) // runs, twin.warm_run_ns if has_loop else None)
        else:
            watched.cost = Cost()

    def has_room(self) -> bool:
        if self.full_at is None and sum(part.events for part in self._parts) < self._max_events:
            return True
        # A guess at a cost turns runs away, but only a measured cost ends the window.
        if self.full_at is None and all(part.watched.cost or not part.admitted for part in self._parts):
            self.full_at = time.monotonic_ns()
        return False

    def count(self, run: Run) -> None:
        for part in self._parts:
            if part.watched is run.session:
                part.traced += 1
                part.busy_ns += run.ended - run.began

    def attend(self) -> None:
        for part in self._parts:
            try:
                self._measure(part.watched)
            except Exception:  # there is no room for a second twin
                part.watched.cost = Cost()
        self.has_room()

    def end(self) -> list[str]:
        """Waits for the runs in the window. Returns a path for each session, or "" if its trace is lost."""
        paths = [""] * len(self._parts)
        for number, part in enumerate(self._parts):
            with contextlib.suppress(Exception):  # the other sessions must leave the window too
                paths[number] = part.watched.guard.end()
        return_free_memory()
        return paths

    def traces(self, paths: list[str]) -> list[Message]:
        parts, self._parts = self._parts, []
        return [
            {"session": part.watched.name, "path": path, "runs": part.traced}
            for part, path in zip(parts, paths, strict=True)
            if part.admitted
        ]
