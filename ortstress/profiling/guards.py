"""Three locking designs around start, end and run.

`none`            A bare flag. Guarantees nothing.
`double_checked`  Starts and ends exclude each other, and a run enters only a window that is ready
                  and not ended. An end can still land inside a run.
`drain`           As `double_checked`, and an end waits for the runs in its window. Runs that
                  arrive later never join that wait, so they cannot starve it.

Under the scheduler every line of this file is a point where a thread can be preempted.
"""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from ortstress.profiling.windows import Session, Window

Release = Callable[[], None]


class Primitives(Protocol):
    """The `threading` module, or the scheduler's models of it."""

    def Lock(self) -> Any: ...

    def Event(self) -> Any: ...


class BareFlag:
    def __init__(self, session: Session, initial: Window | None, sync: Primitives = threading) -> None:
        self._session = session
        self._window: Any = initial
        self._enabled = initial is not None

    def start(self, window: Window) -> bool:
        if self._enabled:
            return False
        self._window = window
        self._enabled = True
        try:
            window.open()
        except BaseException:
            self._enabled = False
            raise
        return True

    def end(self) -> str:
        if not self._enabled:
            return ""
        path: str = self._window.finish()
        self._enabled = False
        return path

    def enter(self) -> tuple[Session, Release | None]:
        """The session that takes the next run, and what to call when that run is over."""
        if self._enabled:
            return self._window.admit(), None
        return self._session, None


class DoubleChecked(BareFlag):
    def __init__(self, session: Session, initial: Window | None, sync: Primitives = threading) -> None:
        super().__init__(session, initial)
        self._mutex = sync.Lock()

    def start(self, window: Window) -> bool:
        with self._mutex:
            return super().start(window)

    def end(self) -> str:
        with self._mutex:
            return super().end()

    def enter(self) -> tuple[Session, Release | None]:
        if self._enabled:
            with self._mutex:
                if self._enabled:
                    return self._window.admit(), None
        return self._session, None


class _Epoch:
    """The runs that entered between two changes of the profiler."""

    def __init__(self, window: Window | None, mutex: Any) -> None:
        self.window = window
        self.mutex = mutex
        self.runs = 0
        self.drained: Any = None

    def leave(self) -> None:
        with self.mutex:
            self.runs -= 1
            if self.drained is not None and not self.runs:
                self.drained.set()


class Drain:
    def __init__(self, session: Session, initial: Window | None, sync: Primitives = threading) -> None:
        self._session = session
        self._sync = sync
        self._changing = sync.Lock()
        self._mutex = sync.Lock()
        self._epoch = _Epoch(initial, self._mutex)
        # Holds new runs back while a profiler that they could not avoid is changing.
        self._gate: Any = None
        # Only a session that can itself be started needs its unprofiled runs counted.
        self._starts_in_place = hasattr(session, "start_profiling")
        self._unprofiled = initial is None and not self._starts_in_place

    def start(self, window: Window) -> bool:
        with self._changing:
            if self._epoch.window is not None:
                return False
            try:
                if window.in_place:
                    self._drain(hold_new_runs=True)
                window.open()
                with self._mutex:
                    self._epoch = _Epoch(window, self._mutex)
                    self._unprofiled = False
            finally:
                self._open_gate()
            return True

    def end(self) -> str:
        with self._changing:
            window = self._epoch.window
            if window is None:
                return ""
            try:
                self._drain(hold_new_runs=window.in_place)
                return window.finish()
            finally:
                self._open_gate()

    def enter(self) -> tuple[Session, Release | None]:
        if self._unprofiled:
            return self._session, None
        while True:
            with self._mutex:
                gate, epoch = self._gate, self._epoch
                if gate is None:
                    session = self._session if epoch.window is None else epoch.window.admit()
                    epoch.runs += 1
                    return session, epoch.leave
            gate.wait()

    def _drain(self, hold_new_runs: bool) -> None:
        with self._mutex:
            old, self._epoch = self._epoch, _Epoch(None, self._mutex)
            if hold_new_runs:
                self._gate = self._sync.Event()
            if not old.runs:
                return
            old.drained = self._sync.Event()
        old.drained.wait()

    def _open_gate(self) -> None:
        with self._mutex:
            gate, self._gate = self._gate, None
            self._unprofiled = self._epoch.window is None and not self._starts_in_place
        if gate is not None:
            gate.set()


Guard = BareFlag | Drain
GUARDS: dict[str, type[Guard]] = {"none": BareFlag, "double_checked": DoubleChecked, "drain": Drain}
