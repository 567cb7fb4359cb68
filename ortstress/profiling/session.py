"""A session of any driver, behind a guard that lets its profiler be started and ended while it serves."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from ortstress.profiling.guards import GUARDS, Guard, Primitives, Release
from ortstress.profiling.windows import (
    InitialWindow,
    Opener,
    Session,
    Window,
    await_callbacks,
    best_window,
    callback_threads,
    unique_prefix,
)

DEFAULT_PREFIX = "onnxruntime_profile_"
_METADATA = frozenset(
    {
        "get_inputs",
        "get_modelmeta",
        "get_outputs",
        "get_overridable_initializers",
        "get_provider_options",
        "get_providers",
        "get_session_options",
    }
)
CLOSED = "this ProfiledSession is closed"


def _unobserved(window: Window) -> Window:
    return window


class GuardedSession:
    """What ProfiledSession and a worker's sessions share. It needs no onnxruntime module."""

    _statistics: Any = None

    @classmethod
    def _around(
        cls,
        opener: Opener,
        initial_prefix: str | None,
        guard: str,
        sync: Primitives,
        observe: Callable[[Window], Window],
    ) -> Self:
        """For workers, which bring their own driver, locks and observer."""
        self = cls.__new__(cls)
        self._assemble(opener, initial_prefix, guard, sync, observe)
        return self

    def _assemble(
        self,
        opener: Opener,
        prefix: str | None,
        guard: str,
        sync: Primitives = threading,
        observe: Callable[[Window], Window] = _unobserved,
    ) -> None:
        # Without a guard a session is ORT as it is, colliding file names included.
        if prefix is not None and guard != "none":
            prefix = unique_prefix(prefix)
        self._session: Session = opener(prefix)
        self._opener = opener
        self._observe = observe
        initial = None if prefix is None else observe(InitialWindow(self._session, prefix))
        self._guard: Guard | None = GUARDS[guard](self._session, initial, sync)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        guard = self._guard  # `_enter`, inlined: this is a server's hot path
        if guard is None:
            raise RuntimeError(CLOSED)
        session, release = guard.enter()
        try:
            outputs: list[Any] = session.run(output_names, input_feed, run_options)
            return outputs
        finally:
            if release is not None:
                del session  # or this thread might be the one to destroy the twin
                release()

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[Any, Any, str], None],
        user_data: Any = None,
        run_options: Any = None,
    ) -> None:
        """The run counts as in flight until `callback` returns, so do not end profiling from it."""
        session, release = self._enter()
        threads = callback_threads(session)

        def finished(outputs: Any, data: Any, error: str) -> None:
            threads.add(threading.get_ident())
            try:
                callback(outputs, data, error)
            finally:
                if release is not None:
                    release()

        try:
            session.run_async(output_names, input_feed, finished, user_data, run_options)
        except BaseException:
            if release is not None:
                release()
            raise

    @contextlib.contextmanager
    def lease(self) -> Iterator[Session]:
        """The InferenceSession that should take the next run, for IOBinding and other direct calls."""
        session, release = self._enter()
        try:
            yield session
        finally:
            if release is not None:
                release()

    def start_profiling(self, file_prefix: str | os.PathLike[str] = DEFAULT_PREFIX) -> bool:
        """Open a window. If one is open already, warn, change nothing and return False."""
        return self._start(file_prefix)

    def _start(self, file_prefix: str | os.PathLike[str]) -> bool:
        guard, session = self._guard, self._session
        if guard is None or session is None:
            raise RuntimeError(CLOSED)
        prefix = unique_prefix(os.fspath(file_prefix) or DEFAULT_PREFIX)
        folder = os.path.dirname(prefix) or "."
        # ORT would go on without a word, and return the path of a file that it never wrote.
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(f"cannot write a trace in {folder!r}: create it, or give another file_prefix")
        opened = guard.start(self._observe(best_window(session, prefix, self._opener)))
        if not opened:
            warnings.warn("profiling is already on; start_profiling changed nothing", stacklevel=3)
        return opened

    def end_profiling(self) -> str:
        """End the window and return the path of its trace, or "" if none is open."""
        guard = self._guard
        return "" if guard is None else self._counted(guard.end())

    def close(self) -> str:
        """End any window, as `end_profiling` does, and release the model."""
        guard, self._guard = self._guard, None
        if guard is None:
            return ""
        path = guard.end()
        session, self._session = self._session, None
        if session is not None:
            await_callbacks(session)
        return self._counted(path)

    def statistics(self) -> dict[str, Any] | None:
        """What `config` collected from the windows that have ended, or None if it is not enabled."""
        return None if self._statistics is None else dict(self._statistics.summary())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name not in _METADATA:
            raise AttributeError(f"GuardedSession has no {name!r}; lease() gives the driver's session")
        if self._session is None:
            raise RuntimeError(CLOSED)
        return getattr(self._session, name)

    def _enter(self) -> tuple[Session, Release | None]:
        guard = self._guard
        if guard is None:
            raise RuntimeError(CLOSED)
        return guard.enter()

    def _counted(self, path: str) -> str:
        if path and self._statistics is not None:
            self._statistics.add_file(path)
        return path
