"""Records what a guard does with a window, for the checks of the locking invariants."""

import threading
import time
from collections.abc import Callable

from ortstress.model import history
from ortstress.profiling.windows import InitialWindow, Session, Window


class _Current(threading.local):
    call: history.Call | None = None


# The call that this thread is making.
current = _Current()


def _since(begin: int) -> history.Transition:
    call = current.call
    place = (history.TEARDOWN, 0) if call is None else (call.thread, call.step)
    return history.Transition(begin, time.monotonic_ns(), *place)


class ObservedWindow:
    def __init__(self, window: Window, record: history.Window, opened: Callable[[history.Window], None]) -> None:
        self._window = window
        self._record = record
        self._opened = opened
        self.prefix = record.prefix = window.prefix
        self.in_place = window.in_place
        if type(window) is InitialWindow:
            record.initial, record.clock = True, window.clock_ns()
            opened(record)

    def open(self) -> None:
        begin = time.monotonic_ns()
        self._window.open()
        self._record.clock = self._window.clock_ns()
        self._record.opening = _since(begin)
        self._opened(self._record)

    def admit(self) -> Session:
        call = current.call
        if call is not None:
            call.window, call.admitted = self._record.number, time.monotonic_ns()
        return self._window.admit()

    def finish(self) -> str:
        begin = time.monotonic_ns()
        path = self._window.finish()
        ending = _since(begin)
        # The path first: a load ships a window as soon as it has an ending.
        self._record.path = self._record.path or path
        self._record.endings.append(ending)
        return path

    def clock_ns(self) -> int:
        return self._window.clock_ns()
