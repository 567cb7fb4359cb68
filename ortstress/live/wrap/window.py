"""A detailed window on a wrapped program: a twin for each session, and one bound on the events of them all."""

import contextlib
import functools
import threading
import time
from pathlib import Path

from ortstress.errors import CannotRun
from ortstress.live.target import Message
from ortstress.live.wrap.requests import MAX_WAITING_BYTES
from ortstress.live.wrap.room import require_room
from ortstress.live.wrap.session_window import SessionWindow, as_reason
from ortstress.live.wrap.watched import Run, Watched
from ortstress.model.providers import provider_of
from ortstress.profiling.twins import Twin, return_free_memory
from ortstress.profiling.windows import unique_prefix

# Held while a twin loads.
loading = threading.RLock()
# How the names of the provider options that turn graph capture on end.
_CAPTURE_OPTIONS = ("enable_cuda_graph", "cuda_graph_enable", "enable_hip_graph")


def _why_a_twin_would_harm(watched: Watched) -> str:
    assert watched.twins is not None
    session = watched.session()
    if session is None:
        return "it has been dropped"
    if reason := watched.known_harm or watched.twins.why_harmful:
        return reason
    if watched.twins.profiles_itself:
        return "it has enable_profiling set, and a profiled copy would take runs out of its own trace"
    if any(provider_of(name).needs_device_lock for name in session.get_providers()):
        return "it is on WebGPU, where ORT can crash if two sessions use the device at once"
    for options in session.get_provider_options().values():
        if any(key.endswith(_CAPTURE_OPTIONS) and value == "1" for key, value in options.items()):
            return "it captures a graph, which another thread's use of the GPU can break"
    return ""


class DetailedWindow:
    def __init__(self, sessions: list[Watched], max_events: int, folder: Path, level: str = "detailed") -> None:
        """`level` is for a provider that writes a profile of its own."""
        self._level = level
        self._max_events = max_events
        self._folder = folder
        self._parts: list[SessionWindow] = []
        # By session: why it has no twin.
        self.left_out: dict[str, str] = {}
        # When the bound was reached, by the monotonic clock.
        self.full_at: int | None = None
        for watched in sessions:
            try:
                self._parts.append(self._prepare(watched))
            except Exception as error:  # ORT's own, from loading
                self.left_out[watched.name] = as_reason(error)
        if not self._parts:
            return_free_memory()
            reasons = "".join(f" {name}: {reason}." for name, reason in self.left_out.items())
            raise CannotRun(f"no session can take a detailed window.{reasons or ' There is none at present.'}")
        # Only now, so that the first twin does not use up the bound while the last one loads.
        for part in self._parts:
            part.watched.guard.start(part)

    def _prepare(self, watched: Watched) -> SessionWindow:
        if reason := watched.why_not_copied or _why_a_twin_would_harm(watched):
            raise CannotRun(reason)
        return SessionWindow(watched, functools.partial(self._load, watched), self.has_room)

    def _load(self, watched: Watched) -> Twin:
        assert watched.twins is not None
        run_bytes = watched.first_run_bytes + MAX_WAITING_BYTES
        require_room(watched.twins.model.size, run_bytes, self._max_events, self._folder)
        with loading:
            return watched.twins(unique_prefix(str(self._folder / watched.name)), self._level)

    def has_room(self) -> bool:
        if self.full_at is None and sum(part.events for part in self._parts) >= self._max_events:
            self.full_at = time.monotonic_ns()
        return self.full_at is None

    def count(self, run: Run) -> None:
        """One that a twin has answered."""
        for part in self._parts:
            if part.watched is run.session:
                part.count(run)

    def attend(self) -> None:
        for part in self._parts:
            part.repeat_waiting()
        self.has_room()

    def take_settled(self) -> list[Run]:
        """The runs that waited for a twin, except those that the bound kept out of the window."""
        return [
            run
            for part in self._parts
            for run in (part.settled.popleft() for _ in range(len(part.settled)))
            if run.is_traced or part.left_out or self.full_at is None
        ]

    def take_leavers(self) -> dict[str, str]:
        """The sessions that have been left out since the last call, with the reasons."""
        reasons = {part.watched.name: part.left_out for part in self._parts if part.left_out}
        new = {name: reason for name, reason in reasons.items() if name not in self.left_out}
        self.left_out |= new
        return new

    @property
    def discarded_runs(self) -> int:
        """Those that had been traced when their session was left out."""
        return sum(part.traced for part in self._parts if part.left_out)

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
            {"session": part.watched.name, "path": path, "runs": part.traced} | part.provider_profile
            for part, path in zip(parts, paths, strict=True)
            if part.has_trace
        ]
