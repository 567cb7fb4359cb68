"""One visitor of a wrapped program. Its threads only append to a queue, and the visitor's thread does the rest."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ortstress.errors import CannotRun
from ortstress.live.sink import ERROR, INFO, VERBOSE, WARNING
from ortstress.live.target import Message
from ortstress.live.visitor import Visitor
from ortstress.live.wrap.accelerator import AcceleratorTimers
from ortstress.live.wrap.recording import Recording
from ortstress.live.wrap.state import state_of
from ortstress.live.wrap.watched import Listener, Run, Watched
from ortstress.live.wrap.window import DetailedWindow
from ortstress.profiling.latency import Latencies
from ortstress.profiling.windows import Session

# Seconds of the fastest model's runs, in case the visitor's thread is busy loading a twin.
_MAX_QUEUED_RUNS = 200_000
# For each tick. Formatting them holds the program's GIL.
_MAX_RUN_EVENTS = 100


@dataclass
class _Window:
    detail: str
    twins: DetailedWindow | None
    # By the monotonic clock.
    opened: int = field(default_factory=time.monotonic_ns)
    closed: float = float("inf")
    latencies: Latencies = field(default_factory=Latencies)
    untraced: int = 0
    failed: int = 0
    # What the twins recorded, once they have been ended.
    traces: list[Message] | None = None
    # Of a basic window. They only repeat its runs, to time them on an accelerator.
    timers: AcceleratorTimers | None = None

    def holds(self, run: Run) -> bool:
        if run.is_waiting and self.twins is not None:
            return False  # the twins hand it back once it is settled
        if run.is_traced and self.twins is not None:
            return True
        full_at = self.twins and self.twins.full_at
        return self.opened <= run.began and run.ended <= min(self.closed, full_at or self.closed)


class ProgramVisit:
    def __init__(
        self,
        visitor: Visitor,
        sessions: Callable[[], list[Watched]],
        audience: list[Listener],
        twins_in_use: threading.Lock,
        dismiss: Callable[["ProgramVisit"], None],
    ) -> None:
        self.visitor = visitor
        self._sessions = sessions
        self._audience = audience
        self._twins_in_use = twins_in_use
        self._dismiss = dismiss
        self._runs: deque[Run] = deque()
        self._window: _Window | None = None
        self._recording: Recording | None = None

    def hear(self, run: Run) -> None:
        # A traced run is always kept, since its trace is checked against the count. The window bounds those.
        if run.is_traced or len(self._runs) < _MAX_QUEUED_RUNS:
            self._runs.append(run)
        else:
            self.visitor.skip(1)

    def see(self, watched: Watched, session: Session, feed: Mapping[str, Any]) -> None:
        recording = self._recording
        if recording is not None:
            recording.see(watched, session, feed)

    def _join_audience(self) -> None:
        if self not in self._audience:
            self._audience.append(self)

    def listen(self) -> None:
        self._join_audience()

    def state(self) -> list[Message]:
        sessions = [(watched, watched.session()) for watched in self._sessions()]
        # In the middle of `set_providers`, a session has no options.
        return [state_of(watched, session) for watched, session in sessions if session and session._providers]

    def open_window(self, detail: str, max_events: int, keep_traces: bool) -> Message:
        self._join_audience()
        if detail == "basic":
            timers = AcceleratorTimers(self._sessions(), max_events, self.visitor.folder, self._twins_in_use)
            self._window = _Window(detail, None, timers=timers)
            return {"left_out": timers.left_out} if timers.left_out else {}
        if not self._twins_in_use.acquire(blocking=False):
            raise CannotRun("another listener has a detailed window open. Try again when it has ended.")
        try:
            self._take_runs()  # some may have been traced by another visitor's window
            twins = DetailedWindow(self._sessions(), max_events, self.visitor.folder())
        except BaseException:
            self._twins_in_use.release()
            raise
        self._window = _Window(detail, twins)
        return {"left_out": dict(twins.left_out)}

    def _end_twins(self, window: _Window) -> None:
        window.closed = min(window.closed, time.monotonic_ns())
        if window.twins is None or window.traces is not None:
            return
        window.traces = []
        try:
            paths = window.twins.end()
            self._take_runs()
            self._take_settled(window, window.twins)
            window.untraced += window.twins.discarded_runs
            window.traces = window.twins.traces(paths)
        finally:
            self._twins_in_use.release()

    def close_window(self) -> Message:
        window = self._window
        assert window is not None
        self._end_twins(window)
        self._take_runs()
        self._window = None
        summary = {"detail": window.detail, "runs": window.latencies.count, "failed": window.failed}
        summary["latency_ms"] = window.latencies.milliseconds()
        if window.timers is not None and (traces := window.timers.end()):
            summary["traces"] = traces
        if window.twins is not None:
            summary |= {"untraced": window.untraced, "full": window.twins.full_at is not None, "traces": window.traces}
            summary["left_out"] = window.twins.left_out
        return summary

    def start_recording(self, count: int) -> Message:
        self._recording = Recording(self.visitor, count)
        self._join_audience()
        return {}

    def end_recording(self) -> Message:
        recording, self._recording = self._recording, None
        assert recording is not None
        return recording.end()

    def attend(self) -> None:
        self._take_runs()
        if self._recording is not None:
            self._recording.attend()
        window = self._window
        if window is not None and window.timers is not None:
            for name, reason in window.timers.attend().items():
                self.visitor.log(WARNING, "profiling", "not_traced", left_out={name: reason})
        if window is not None and window.twins is not None and window.traces is None:
            window.twins.attend()
            self._take_settled(window, window.twins)
            # The memory goes back now, even if the visitor is too slow to ask.
            if window.twins.full_at is not None:
                self._end_twins(window)
                self.visitor.log(INFO, "profiling", "window_full")

    def _take_settled(self, window: _Window, twins: DetailedWindow) -> None:
        if runs := twins.take_settled():
            self._count(window, runs)
        for name, reason in twins.take_leavers().items():
            self.visitor.log(WARNING, "profiling", "not_traced", left_out={name: reason})

    def _take_runs(self) -> None:
        runs = [self._runs.popleft() for _ in range(len(self._runs))]
        sink, window = self.visitor.sink, self._window
        failed = [run for run in runs if run.error]
        # ORT's own line about a failure goes to the program's stderr, and says what its exception says.
        for keyword in ("run", "logs"):
            if sink.wants(ERROR, keyword):
                self._tell(ERROR, keyword, "run_failed", failed)
                break
        if sink.wants(VERBOSE, "run"):
            self._tell(VERBOSE, "run", "run", runs)
        if window is not None and runs:
            self._count(window, [run for run in runs if window.holds(run)])

    def _count(self, window: _Window, runs: list[Run]) -> None:
        window.latencies.add(np.array([run.ended - run.began for run in runs], np.int64))
        window.failed += sum(bool(run.error) for run in runs)
        if window.twins is None:
            self._tell(INFO, "profiling", "run", runs)
            return
        for run in runs:
            if not run.is_traced:
                window.untraced += not run.error
            elif not run.is_waiting:
                window.twins.count(run)

    def _tell(self, level: int, keyword: str, event: str, runs: list[Run]) -> None:
        for run in runs[:_MAX_RUN_EVENTS]:
            fields = {"thread": run.thread, "session": run.session.name, "us": (run.ended - run.began) / 1000}
            self.visitor.log(level, keyword, event, **fields, **({"error": run.error} if run.error else {}))
        self.visitor.skip(len(runs) - _MAX_RUN_EVENTS)

    def leave(self) -> None:
        if self in self._audience:
            self._audience.remove(self)
        self._dismiss(self)
