"""One session of a wrapped program, and the way that its runs take while somebody is attached.

`serve` and `serve_async` run on the program's threads. They never wait for a visitor, and only the
program's own errors leave them.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ortstress.adapters.session_hook import OptionCall, RunCall
from ortstress.live.wrap.requests import Request, named_inputs
from ortstress.live.wrap.room import resident_bytes
from ortstress.profiling.guards import Drain, Release
from ortstress.profiling.twins import Twin, Twins
from ortstress.profiling.windows import Session, callback_threads


class Run(NamedTuple):
    session: "Watched"
    # By the monotonic clock, in nanoseconds.
    began: int
    ended: int
    thread: int
    is_traced: bool
    error: str
    # Whether a copy of it was handed in, for a twin to repeat.
    is_waiting: bool = False


@dataclass
class _Passage:
    """The way of one run through a window, if one is open."""

    began: int
    window: Any = None
    release: Release | None = None
    # At most one of these two: the twin that is to answer it, or the copy that the twin will repeat.
    twin: Twin | None = None
    request: Request | None = None
    is_traced: bool = False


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
        libraries = self.calls_of("register_custom_ops_library")
        self.custom_ops = [os.path.abspath(each) if os.path.exists(each) else each for (each,) in libraries]
        # The program's list. While it is empty, no run but the first comes here.
        self.audience = audience
        # In this process, not in one that it was forked from.
        self.has_run = False
        # How much the process grew during the first run. A twin needs as much again for its own arena.
        self.first_run_bytes = 0
        # What one request adds to a trace, once that has been measured.
        self.cost: Any = None
        # What an earlier window found out against a twin, or "".
        self.known_harm = ""
        # Admits a run to a SessionWindow, or to None.
        self.guard = Drain(None, None)

    def serve(self, call: RunCall, run: Callable[[], Any]) -> Any:
        resident = 0 if self.has_run else resident_bytes()
        passage, result, error = self._enter(call), None, ""
        try:
            if passage.twin is not None:
                # If the twin fails, the session has the last word: the answer, or the program's own error.
                with contextlib.suppress(Exception):
                    result = getattr(passage.twin, call.method)(**call.arguments)
                    passage.is_traced = True
            if not passage.is_traced:
                result = run()
        except BaseException as failure:
            error = str(failure) or type(failure).__name__
            raise
        finally:
            self._leave(passage, result, error)
        if resident:
            self.first_run_bytes = max(self.first_run_bytes, resident_bytes() - resident)
        self._show(call)
        return result

    def serve_async(self, call: RunCall, run: Callable[[], Any]) -> Any:
        if not {"output_names", "input_feed", "callback", "user_data"} <= call.arguments.keys():
            return run()
        self._show(call)
        callback, passage = call.arguments["callback"], self._enter(call)
        twin = passage.twin
        passage.is_traced = twin is not None
        threads = set() if twin is None else callback_threads(twin)

        def finished(outputs: Any, data: Any, error: str) -> None:
            threads.add(threading.get_ident())
            # The program's callback may never return, and the window must still be able to end.
            self._leave(passage, outputs, error)
            callback(outputs, data, error)

        call.arguments["callback"] = finished
        try:
            return run() if twin is None else twin.run_async(**call.arguments)
        except BaseException as failure:
            passage.is_traced = False
            self._leave(passage, None, str(failure) or type(failure).__name__)
            raise

    def _enter(self, call: RunCall) -> _Passage:
        passage = _Passage(time.monotonic_ns())
        if call.method == "run_with_iobinding" and not (self.twins is not None and self.twins.is_on_cpu):
            return passage
        passage.window, passage.release = self.guard.enter()
        way = passage.window and passage.window.route(call)
        if isinstance(way, Request):
            passage.request = way
        else:
            passage.twin = way
        return passage

    def _leave(self, passage: _Passage, outputs: Any, error: str) -> None:
        """Listeners hear of a run before its window can end."""
        passage.twin = None  # or this thread might be the one to destroy it
        try:
            run = Run(self, passage.began, time.monotonic_ns(), threading.get_native_id(), passage.is_traced, error)
            if passage.request is not None and not error:
                with contextlib.suppress(Exception):  # an answer on a device is not compared
                    passage.request.keep_answer(outputs)
                run = run._replace(is_waiting=True)
                passage.window.hand_in(passage.request, run)
            for listener in tuple(self.audience):
                listener.hear(run)
        finally:
            # The program may keep an error's traceback, or ORT the callback, and with it the passage.
            passage.request = passage.window = None
            if passage.release is not None:
                passage.release()

    def _show(self, call: RunCall) -> None:
        self.has_run = True
        with contextlib.suppress(Exception):
            for listener in tuple(self.audience):
                listener.see(self, call.session, named_inputs(call))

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
