"""One session of a wrapped program, and the way that its runs take while somebody is attached.

`serve` and `serve_async` run on the program's threads. They never wait for a visitor, and only the
program's own errors leave them.
"""

import contextlib
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from ortstress.live.wrap.room import resident_bytes
from ortstress.profiling.feeds import bound_feed
from ortstress.profiling.guards import Drain, Release
from ortstress.profiling.twins import Twin, Twins
from ortstress.profiling.windows import Session, callback_threads

# A method of SessionOptions, and its arguments.
OptionCall = tuple[str, tuple[Any, ...]]


class Run(NamedTuple):
    session: "Watched"
    # By the monotonic clock, in nanoseconds.
    began: int
    ended: int
    thread: int
    is_traced: bool
    error: str


class Listener(Protocol):
    def hear(self, run: Run) -> None: ...

    def see(self, watched: "Watched", session: Session, feed: Mapping[str, Any]) -> None:
        """A request that has succeeded. The program may change it as soon as this returns."""


class Watched:
    def __init__(
        self, name: str, session: Session, twins: Twins | None, calls: list[OptionCall], audience: list[Listener]
    ) -> None:
        self.name = name
        self.session = weakref.ref(session)
        # None if the model could not be held.
        self.twins = twins
        self.option_calls = calls
        # The program's list. While it is empty and no sample is wanted, runs do not come here.
        self.audience = audience
        # True until a run has succeeded.
        self.wants_sample = twins is not None
        # How much the process grew during that run. A twin needs as much again for its own arena.
        self.first_run_bytes = 0
        # What one request adds to a trace, once that has been measured.
        self.cost: Any = None
        # Admits a run to a twin, or to None, which stands for the session itself.
        self.guard = Drain(None, None)

    def serve(
        self, session: Session, method: Callable[..., Any], feed: Any, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        resident = resident_bytes() if self.wants_sample else 0
        began, is_traced, error = time.monotonic_ns(), False, ""
        twin, release = self._enter(feed)
        try:
            if twin is not None:
                # If the twin fails, the session has the last word: the answer, or the program's own error.
                with contextlib.suppress(Exception):
                    result = getattr(twin, method.__name__)(*arguments, **keywords)
                    is_traced = True
            if not is_traced:
                result = method(session, *arguments, **keywords)
        except Exception as failure:
            error = str(failure) or type(failure).__name__
            raise
        finally:
            del twin  # or this thread might be the one to destroy it
            self._leave(began, is_traced, error, release)
        if resident:
            self.first_run_bytes = max(0, resident_bytes() - resident)
        self._show(session, feed)
        return result

    def serve_async(
        self, session: Session, method: Callable[..., Any], feed: Any, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        try:
            call = inspect.signature(method).bind(session, *arguments, **keywords)
        except TypeError:
            call = None
        if call is None:
            return method(session, *arguments, **keywords)
        self._show(session, feed)
        callback, began = call.arguments["callback"], time.monotonic_ns()
        twin, release = self._enter(feed)
        is_traced = twin is not None
        threads = callback_threads(twin) if is_traced else set()

        def finished(outputs: Any, data: Any, error: str) -> None:
            threads.add(threading.get_ident())
            # The program's callback may never return, and the window must still be able to end.
            self._leave(began, is_traced, error, release)
            callback(outputs, data, error)

        call.arguments["callback"] = finished
        try:
            return method(twin or session, *call.args[1:], **call.kwargs)
        except BaseException as failure:
            self._leave(began, False, str(failure), release)
            raise

    def _enter(self, feed: Any) -> tuple[Twin | None, Release | None]:
        if hasattr(feed, "bind_input") and not (self.twins is not None and self.twins.is_on_cpu):
            return None, None
        return self.guard.enter()

    def _leave(self, began: int, is_traced: bool, error: str, release: Release | None) -> None:
        """Listeners hear of a run before its window can end."""
        try:
            run = Run(self, began, time.monotonic_ns(), threading.get_native_id(), is_traced, error)
            for listener in tuple(self.audience):
                listener.hear(run)
        finally:
            if release is not None:
                release()

    def _show(self, session: Session, feed: Any) -> None:
        with contextlib.suppress(Exception):
            if not hasattr(feed, "keys"):
                feed = bound_feed(feed)
            if self.wants_sample and self.twins is not None:
                try:
                    self.twins.keep_sample(session, feed)
                finally:
                    self.wants_sample = False
            for listener in tuple(self.audience):
                listener.see(self, session, feed)

    def calls_of(self, method: str) -> list[tuple[Any, ...]]:
        return [arguments for name, arguments in self.option_calls if name == method]

    @property
    def why_not_copied(self) -> str:
        """Why no other session can be made of this one's model, or "" if one can."""
        if self.twins is None:
            return "it was created before ortstress.wrap() was called, or its file changed as it was loaded"
        if self.twins.model.missing or any(name.startswith("add_external") for name, _ in self.option_calls):
            return "its weights were given to ORT from memory"
        return ""
