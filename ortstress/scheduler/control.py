"""What the worker asks of a scheduler."""

import threading
from ctypes import c_int
from typing import Any, Protocol

from ortstress.data.history import Call, History
from ortstress.data.sites import Site, python_site

LOCK_SITE = python_site("taking a guard's lock")
UNLOCK_SITE = python_site("releasing a guard's lock")


class Control(Protocol):
    """One object for each trial. Each actor's thread calls enter, then begin_step and end_step in pairs, then leave."""

    # Whether a schedule, and not time, decides who runs.
    controlled: bool

    def Lock(self) -> Any:
        """As `threading.Lock`, for the guards. Called while sessions are created."""

    def Event(self) -> Any:
        """As `threading.Event`."""

    def point(self, site: Site) -> None:
        """A point in Python code. It does nothing in a thread that runs free."""

    def wait_while(
        self, word: c_int, value: int, site: Site, *, timeout: float | None = None, holder: c_int | None = None
    ) -> bool:
        """Parks until `word` differs from `value`, or the thread runs free. False if the time ran out first.

        It does so only when no thread can run, and takes no real time. `holder` is the index, plus one,
        of the thread that must act first; with it a deadlock can be proved.
        """

    def current_thread(self) -> int | None:
        """The calling thread's index, if it is under control."""

    def adopt(self) -> int | None:
        """An index for a thread that is about to be started, or None if it must run free.

        No thread runs until the new one has entered, or the place has been cancelled.
        """

    def cancel(self, thread: int) -> None:
        """The adopted thread could not be started."""

    def enter(self, thread: int) -> None:
        """Joins the trial. Under control, returns when it is this thread's turn."""

    def begin_step(self, thread: int, step: int) -> None:
        """A point, at the site STEP_ENTRY."""

    def end_step(self, call: Call) -> None:
        """Notes in `call` what the step passed, and what it still holds."""

    def leave(self) -> None:
        """The thread has no more steps, and runs free from here."""

    def report(self, history: History) -> None:
        """Called once, after every thread has left."""


class FreeRunning:
    """Leaves the threads to the kernel."""

    controlled = False

    def Lock(self) -> Any:
        return threading.Lock()

    def Event(self) -> Any:
        return threading.Event()

    def point(self, site: Site) -> None:
        pass

    def wait_while(
        self, word: c_int, value: int, site: Site, *, timeout: float | None = None, holder: c_int | None = None
    ) -> bool:
        return True

    def current_thread(self) -> int | None:
        return None

    def adopt(self) -> int | None:
        return None

    def cancel(self, thread: int) -> None:
        pass

    def enter(self, thread: int) -> None:
        pass

    def begin_step(self, thread: int, step: int) -> None:
        pass

    def end_step(self, call: Call) -> None:
        pass

    def leave(self) -> None:
        pass

    def report(self, history: History) -> None:
        pass
