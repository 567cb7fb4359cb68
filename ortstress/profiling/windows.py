"""Mechanisms that record one trace. They do no locking: that is a guard's job."""

import itertools
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

# ORT keeps this many events of a session, and drops the rest.
EVENT_CAP = 1_000_000
# The first event of a trace that was merged from the traces of single runs.
MERGED_MARK = "merged_from_run_traces"
# An InferenceSession, or anything with its methods.
Session = Any
# Makes a session: profiled under the given file prefix, or unprofiled for None.
Opener = Callable[[str | None], Session]

_serial_numbers = itertools.count(1)


def unique_prefix(prefix: str) -> str:
    """ORT tells traces apart only by the second or millisecond in which they began."""
    return f"{prefix}{'' if prefix.endswith('_') else '_'}{os.getpid()}-{next(_serial_numbers)}"


class Window(Protocol):
    prefix: str
    # Whether it records on the serving session itself, so that no run can pass it by.
    in_place: bool

    def open(self) -> None: ...

    def admit(self) -> Session:
        """The session that takes one run for this window."""

    def finish(self) -> str:
        """Write the trace and return its path, or "" if that was done already."""

    def clock_ns(self) -> int:
        """The wall-clock time that the trace counts from."""


class InitialWindow:
    """Opened by `enable_profiling`, when the session was made."""

    in_place = True

    def __init__(self, session: Session, prefix: str) -> None:
        self._session = session
        self.prefix = prefix

    def open(self) -> None:
        pass

    def admit(self) -> Session:
        return self._session

    def finish(self) -> str:
        return str(self._session.end_profiling())

    def clock_ns(self) -> int:
        return int(self._session.get_profiling_start_time_ns())


class NativeWindow(InitialWindow):
    """For a build that has a `start_profiling` of its own."""

    def open(self) -> None:
        self._session.start_profiling(self.prefix)


class TwinWindow:
    """A profiled second copy of the session takes the runs."""

    in_place = False

    def __init__(self, session: Session, prefix: str, opener: Opener) -> None:
        self._session = session
        self._opener = opener
        self._twin: Session | None = None
        self._clock = 0
        self.prefix = prefix

    def open(self) -> None:
        twin = self._opener(self.prefix)
        self._clock = twin.get_profiling_start_time_ns()
        self._twin = twin

    def admit(self) -> Session:
        return self._twin or self._session

    def finish(self) -> str:
        twin, self._twin = self._twin, None
        if twin is None:
            return ""
        path = str(twin.end_profiling())
        await_callbacks(twin)
        return path

    def clock_ns(self) -> int:
        return self._clock


class RunLevelWindow:
    """Each run writes a trace of its own (C API, ORT 1.25+), which is merged into one file.

    ORT does not say when a run's trace began. Times within a run are exact, and its place is an estimate.
    """

    in_place = False
    _TIMESTAMP = re.compile(rb'("ts" ?: ?)(\d+)')
    _DURATION = re.compile(rb'"dur" ?: ?(\d+)')

    def __init__(self, session: Session, prefix: str) -> None:
        self._session = session
        self._writing = threading.Lock()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        self._clock = 0
        self._recording = False
        self.prefix = prefix

    def open(self) -> None:
        mark = {"cat": "Session", "pid": os.getpid(), "tid": 0, "dur": 0, "ts": 0, "ph": "X", "name": MERGED_MARK}
        self._path.write_text(f"[\n{json.dumps(mark)}")
        self._clock = time.time_ns()
        self._recording = True

    def admit(self) -> Session:
        if not self._recording:
            return self._session
        return self._session.profiling_run(unique_prefix(f"{self._path.parent}/.run"), self._merge)

    def _merge(self, part: Path, time_ns: int, is_end: bool) -> None:
        """`time_ns` is from just before the run, or with `is_end`, from just after it."""
        lines = part.read_bytes().strip()[1:-1].strip().split(b"\n")
        part.unlink()
        shift = (time_ns - self._clock) // 1000
        if is_end:
            shift = max(0, shift - max(map(self._end_of, lines)))
        events = [
            self._TIMESTAMP.sub(lambda found: b"%s%d" % (found[1], int(found[2]) + shift), line, count=1)
            for line in lines
        ]
        with self._writing:
            if self._recording and any(events):
                with self._path.open("ab") as file:
                    file.write(b",\n" + b"\n".join(events))

    def _end_of(self, event: bytes) -> int:
        start, duration = self._TIMESTAMP.search(event), self._DURATION.search(event)
        return int(start[2]) + int(duration[1]) if start and duration else 0

    def finish(self) -> str:
        with self._writing:
            if not self._recording:
                return ""
            self._recording = False
            with self._path.open("ab") as file:
                file.write(b"\n]\n")
        return str(self._path)

    def clock_ns(self) -> int:
        return self._clock

    def __del__(self) -> None:
        # Like ORT's own profiler, which writes when its session is destroyed.
        self.finish()


def best_window(session: Session, prefix: str, opener: Opener) -> Window:
    if hasattr(session, "start_profiling"):
        return NativeWindow(session, prefix)
    if getattr(session, "profiles_runs", False):
        return RunLevelWindow(session, prefix)
    return TwinWindow(session, prefix, opener)


def callback_threads(session: Session) -> set[int]:
    """The pool threads that have run a `run_async` callback of this session."""
    threads: set[int] = session.__dict__.setdefault("_ortstress_callback_threads", set())
    return threads


def await_callbacks(session: Session) -> None:
    """Destroying a session joins its pool with the GIL held, so the pool must have left Python first."""
    await_exit_from_python(callback_threads(session))


def await_exit_from_python(threads: set[int]) -> None:
    threads = threads - {threading.get_ident()}
    while threads and not threads.isdisjoint(sys._current_frames()):
        time.sleep(0.0001)
