"""What a trial's threads ask of whoever controls them: the scheduler, or nobody."""

import threading
from typing import Any, Protocol

from ortstress.model.history import Call, History


class Control(Protocol):
    """One object for each trial. Each thread calls enter, then begin_step and end_step in pairs, then leave."""

    # Whether a schedule, and not time, decides who runs.
    controlled: bool

    def Lock(self) -> Any:
        """As `threading.Lock`, for the guards. Called while sessions are created."""

    def Event(self) -> Any:
        """As `threading.Event`."""

    def enter(self, thread: int) -> None:
        """Joins the trial. Under control, returns when it is this thread's turn."""

    def begin_step(self, step: int) -> None:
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

    def enter(self, thread: int) -> None:
        pass

    def begin_step(self, step: int) -> None:
        pass

    def end_step(self, call: Call) -> None:
        pass

    def leave(self) -> None:
        pass

    def report(self, history: History) -> None:
        pass
