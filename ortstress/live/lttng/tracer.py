"""Visits a target on behalf of LTTng's tracing sessions, and asks of it only what they have enabled."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

from ortstress.errors import CannotRun
from ortstress.live.lttng.events import TRACEPOINTS
from ortstress.live.lttng.provider import Provider
from ortstress.live.lttng.visitor import TraceVisitor
from ortstress.live.lttng.window import NodeWindow
from ortstress.live.serving import STOPPING_SECONDS, start_unseen
from ortstress.live.target import Message, Target, Visit
from ortstress.live.visitor import Visitor

# LTTng says when a tracing session starts, but not when one stops or enables another event.
_IDLE_MS = 250
_TICK_MS = 50
_MAX_HELD_RUNS = 100_000
# After these there are sessions whose state no tracing session has yet.
_NEW_SESSIONS = ("started", "load_started")


class Tracer:
    """A subclass says how its target's runs are heard. Any thread may `tell`. The rest is for its own."""

    # Those under which it listens to the target.
    keywords: tuple[str, ...]

    def __init__(self, provider: Provider, target: Target) -> None:
        self._provider = provider
        self._target = target
        self.enabled: frozenset[str] = frozenset()
        # A visit for each keyword, with its level. With one for all, enabling `run` would make ORT log verbosely.
        self._visits: dict[str, tuple[int, Visit]] = {}
        self._requests_answered = provider.state_requests
        # Each is asked for by any thread, and answered by the tracer's.
        self._news = self._news_answered = 0
        # Runs that ended while the state was still to be told, which must come first.
        self._held: deque[tuple[str, Message]] = deque()
        self._lost = 0
        self._wants_window = False
        self._window: NodeWindow | None = None
        self._is_stopping = False
        self._finished = threading.Event()

    def can_open_window(self) -> bool:
        raise NotImplementedError

    def has_run_lately(self) -> bool:
        """Since the last call."""
        raise NotImplementedError

    def follow_runs(self) -> None:
        """`enabled` has changed."""

    def start(self) -> None:
        # On the caller's thread, so that a tracing session which is under way misses nothing.
        with self._noting_errors():
            self._listen()
            self._answer()
        start_unseen(self._work)

    def stop(self) -> None:
        """An open window hands over its nodes first."""
        self._is_stopping = True
        self._provider.wake()
        self._finished.wait(STOPPING_SECONDS)

    def tell(self, event: str, values: Message) -> None:
        if event not in ("run", "run_failed") or not (self._held or self._owes_state()):
            self._provider.emit(event, values)
        elif len(self._held) < _MAX_HELD_RUNS:
            self._held.append((event, values))
        else:
            self._lost += 1
        if event == "session_created":
            with self._noting_errors():
                self._tell_state(values["session"])
        elif event in _NEW_SESSIONS:
            self._news += 1
            self._provider.wake()

    def tell_run(self, values: Message) -> None:
        self.tell("run", values)
        if values["error"]:
            self.tell("run_failed", values)

    def _owes_state(self) -> bool:
        return self._provider.state_requests != self._requests_answered or self._news != self._news_answered

    def _work(self) -> None:
        try:
            while not self._is_stopping:
                self._tick()
                self._provider.wait(_TICK_MS if self.enabled else _IDLE_MS)
            self._tick()
            while self._window is not None:
                self._provider.wait(_TICK_MS)
                self._tick()
            self._set_enabled(frozenset())
        finally:
            self._finished.set()

    def _tick(self) -> None:
        for part in (self._listen, self._answer, self._attend_window):
            with self._noting_errors():
                part()

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Whatever goes wrong is the trace's to hear, never the target's."""
        try:
            yield
        except Exception as error:
            self._provider.emit("note", {"text": f"{type(error).__name__}: {error}"})

    def _listen(self) -> None:
        enabled = self._provider.enabled()
        if enabled != self.enabled:
            self._news += "session_state" in enabled - self.enabled
            self._wants_window |= "node" in enabled - self.enabled
            self._set_enabled(enabled)
        for _, visit in self._visits.values():
            visit.attend()

    def _set_enabled(self, enabled: frozenset[str]) -> None:
        self.enabled = enabled
        self.follow_runs()
        for keyword in self.keywords:
            levels = [TRACEPOINTS[event].level for event in enabled if keyword in TRACEPOINTS[event].keywords]
            wanted, earlier = min(levels, default=None), self._visits.get(keyword)
            if earlier is not None and earlier[0] != wanted:
                self._visits.pop(keyword)[1].leave()
            if wanted is not None and keyword not in self._visits:
                visitor = TraceVisitor(self.tell)
                visitor.sink.level, visitor.sink.keywords = wanted, frozenset([keyword])
                self._visits[keyword] = wanted, self._target.receive(visitor)
                self._visits[keyword][1].listen()

    def _answer(self) -> None:
        requests = self._provider.state_requests
        if requests != self._requests_answered:
            # The tracing session may have started since `_listen` looked.
            self._listen()
            self._wants_window |= "node" in self.enabled
        news = self._news
        if (requests, news) != (self._requests_answered, self._news_answered):
            with self._noting_errors():
                self._tell_state()
            self._requests_answered, self._news_answered = requests, news
        for _ in range(len(self._held)):
            self._provider.emit(*self._held.popleft())
        if self._lost:
            lost, self._lost = self._lost, 0
            self._provider.emit("dropped", {"runs": lost})

    def _tell_state(self, only: str | None = None) -> None:
        if "session_state" not in self.enabled:
            return
        visit = self._target.receive(Visitor())
        try:
            states = visit.state()
        finally:
            visit.leave()
        for state in states:
            if only in (None, state["session"]):
                providers = state.get("providers") or [state["provider"]]
                self._provider.emit("session_state", state["options"] | state | {"providers": providers})

    def _attend_window(self) -> None:
        must_close = self._is_stopping or "node" not in self.enabled
        self._wants_window &= not must_close
        if self._window is None and self._wants_window and self.can_open_window():
            self._wants_window = False
            try:
                self._window = NodeWindow(self._provider, self._target)
            except CannotRun as refusal:
                self._provider.emit("not_traced", {"reason": str(refusal)})
            self.has_run_lately()  # those so far were outside the window
        elif self._window is not None:
            # A tracing session that starts while a window is open gets that window's nodes.
            self._wants_window &= not self._window.is_open
            self._advance(self._window, must_close)

    def _advance(self, window: NodeWindow, must_close: bool) -> None:
        with contextlib.ExitStack() as ending:
            ending.callback(setattr, self, "_window", None)
            ending.callback(window.leave)
            ending.callback(window.abort)
            if self.has_run_lately():
                window.note_run()
            if window.attend(must_close):
                ending.pop_all()
