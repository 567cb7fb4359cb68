"""One session's part in a detailed window. Its twin answers no request until it is known to answer as the session does.

Until then the session answers, and the visitor's thread has the twin repeat a copy of each request and compares the
two. A twin with code or weights that are not ORT's own CPU kernels and the model's file never gets further than that.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ortstress.adapters.session_hook import RunCall
from ortstress.live.wrap.elsewhere import require_no_state
from ortstress.live.wrap.requests import MAX_WAITING_BYTES, Request, copy_request
from ortstress.live.wrap.watched import Run, Watched
from ortstress.profiling.answers import DependsOnPast, are_close, are_equal
from ortstress.profiling.feeds import Feed
from ortstress.profiling.twins import Twin
from ortstress.profiling.windows import await_callbacks

# The least that is assumed of a session whose requests cannot be repeated.
_ASSUMED_EVENTS = 1000
# The lines of a trace that belong to no run: two brackets, and two events for loading.
_OTHER_LINES = 4


@dataclass(frozen=True)
class Cost:
    """What one request adds to a trace. ORT does not say how many events it holds, so a window counts runs."""

    events: int
    # For a model with a Loop or a Scan, whose events vary with the request: how long those events took.
    nanoseconds: int | None = None


def as_reason(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


class SessionWindow:
    """`admit`, `route` and `hand_in` are called by the program's threads, and the rest by the visitor's."""

    prefix = ""
    in_place = False

    def __init__(self, watched: Watched, load: Callable[[], Twin], has_room: Callable[[], bool]) -> None:
        assert watched.twins is not None
        self.watched = watched
        self._load = load
        self._has_room = has_room
        self._guess = Cost(max(_ASSUMED_EVENTS, watched.twins.model.node_count))
        self._may_answer = watched.twins.is_on_cpu and not (watched.custom_ops or watched.calls_of("add_initializer"))
        # Even creating a custom operator's kernel may change its library's state.
        self._twin = None if watched.custom_ops else load()
        self._is_warm = False
        # Guards the next four. It is never held while anything is copied or run.
        self._routing = threading.Lock()
        self._twin_answers = False
        self._has_copied = False
        self._waiting_bytes = 0
        self._answered = 0
        self._waiting: deque[tuple[Request, Run]] = deque()
        self._repeated = 0
        self._busy_ns = 0
        # The runs in its trace.
        self.traced = 0
        # The runs that waited, each with whether it reached the trace. The visit takes them.
        self.settled: deque[Run] = deque()
        # The profile that its twin's provider wrote, once the window has ended.
        self.provider_profile: dict[str, str | int] = {}
        # Why it has left the window, or "".
        self.left_out = ""

    @property
    def events(self) -> float:
        cost = self.watched.cost or self._guess
        by_time = self._busy_ns / cost.nanoseconds if cost.nanoseconds else 0
        return 0 if self.left_out else cost.events * max(self._answered + self._repeated, by_time)

    @property
    def has_trace(self) -> bool:
        return not self.left_out and bool(self._answered or self._repeated)

    def open(self) -> None:
        pass

    def clock_ns(self) -> int:
        return 0

    def admit(self) -> "SessionWindow | None":
        return None if self.left_out or not self._has_room() else self

    def route(self, call: RunCall) -> Twin | Request | None:
        """The twin, to answer it; or a copy, to hand in once the session has; or None, if it passes the window by."""
        request = None
        if not self._twin_answers and self._waiting_bytes < MAX_WAITING_BYTES:
            with contextlib.suppress(Exception):  # ORT will say what is wrong with it
                request = copy_request(call)
        with self._routing:
            # With nothing to warm it up on, a twin of ORT's own CPU kernels starts cold.
            self._twin_answers |= request is None and self._may_answer and not self._has_copied
            if self._twin_answers:
                self._answered += 1
                return self._twin
            self._has_copied |= request is not None
        return request

    def hand_in(self, request: Request, run: Run) -> None:
        with self._routing:
            self._waiting_bytes += request.size
        self._waiting.append((request, run))

    def count(self, run: Run) -> None:
        self.traced += 1
        self._busy_ns += run.ended - run.began

    def repeat_waiting(self) -> None:
        for _ in range(len(self._waiting)):
            request, run = self._waiting.popleft()
            if not self.left_out and self._has_room():
                try:
                    run = run._replace(is_traced=self._repeat(request))
                except Exception as error:  # ORT's own too, from loading or warming up
                    self._leave(error)
                if run.is_traced:
                    self.count(run)
            self.settled.append(run)
            with self._routing:
                self._waiting_bytes -= request.size
        with self._routing:
            self._twin_answers = self._may_answer and (self._twin_answers or self._repeated > 0)

    def _repeat(self, request: Request) -> bool:
        """Whether it is in the trace."""
        if not self._is_warm:
            self._warm_up(request)
        assert self._twin is not None
        try:
            answer = self._twin.run(request.output_names, request.feed, request.run_options)
        except Exception:  # the program may have set `terminate` on those options since
            return False
        self._repeated += 1
        if request.answer is not None and not are_equal(request.answer, answer):
            self._stop_answering()
            if not are_close(request.answer, answer):
                raise DependsOnPast("its profiled copy gave another answer to a live request")
        return True

    def _warm_up(self, request: Request) -> None:
        if self._twin is None:
            require_no_state(self.watched, request)
            self._twin = self._load()
        if self.watched.cost is None:
            self.watched.cost = self._measure(request.feed)
            # Only now, so that there is never more than one twin in memory.
            self._twin = self._load()
        if not self._twin.warm_up(request.feed):
            self._stop_answering()
        self._is_warm = True

    def _measure(self, feed: Feed) -> Cost:
        """Once for a session. It uses the twin up."""
        twin, self._twin = self._twin, None
        assert twin is not None
        twin.warm_up(feed)
        runs, path = twin.warm_up_runs, twin.end_profiling(keep_warm_up=True)
        lines, has_loop = 0, False
        with open(path, "rb") as file:
            for line in file:
                lines += 1
                has_loop |= b'"Loop"' in line or b'"Scan"' in line
        os.unlink(path)
        return Cost((lines - _OTHER_LINES) // runs, twin.warm_run_ns if has_loop else None)

    def _stop_answering(self) -> None:
        with self._routing:
            self._may_answer = self._twin_answers = False

    def _leave(self, error: Exception) -> None:
        self._stop_answering()
        self.left_out = as_reason(error)
        if isinstance(error, DependsOnPast):
            self.watched.known_harm = self.left_out

    def finish(self) -> str:
        """The guard calls it once no run is left in the window."""
        self.repeat_waiting()
        twin, self._twin = self._twin, None
        if twin is None:
            return ""
        path = twin.end_profiling(keep_warm_up=not self.has_trace)
        if twin.provider_profile:
            self.provider_profile = {"provider_profile": twin.provider_profile, "graphs": twin.provider_graphs}
        await_callbacks(twin)
        return path
