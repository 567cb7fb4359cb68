"""How to listen to a load as it goes. A watcher only listens: the verdict never depends on one."""

from collections.abc import Sequence
from typing import Any

from ortstress.engine.subject import Subject
from ortstress.engine.worker import Worker
from ortstress.model.history import Call, Window
from ortstress.model.load import Rows
from ortstress.model.trial import Step
from ortstress.profiling.trace import Trace


class LoadWatcher:
    """The base class ignores everything. All calls come from the thread that runs the load."""

    def began(self, subject: Subject, worker: Worker) -> None:
        """From now on the worker takes commands."""

    def ran(self, subject: Subject, thread: int, steps: Sequence[Step], rows: Rows) -> None:
        """One thread's requests that went well, since the last tick."""

    def called(self, subject: Subject, call: Call) -> None:
        """Any other call."""

    def logged(self, stderr: str) -> None:
        """What the worker wrote since the last tick."""

    def checked(self, window: Window, trace: Trace) -> None:
        """The trace's file is deleted when this returns."""

    def answered(self, number: int, answer: Any) -> None:
        """To a command, once every window that it ended has been checked."""

    def ended(self) -> None:
        """The load is over, or its worker has died."""
