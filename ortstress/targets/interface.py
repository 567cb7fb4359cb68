"""What a trial asks of the user's code. It imports little, since most workers never run any."""

from collections.abc import Callable
from typing import Protocol

from ortstress.model.history import Call, History
from ortstress.model.steps import Idle
from ortstress.scheduler.control import Control


class RunningCode(Protocol):
    def set_up(self, control: Control, history_so_far: Callable[[], History]) -> None: ...

    def perform(self, call: Call) -> None: ...

    def idle(self, action: Idle, call: Call) -> None: ...

    def end(self, history: History) -> None:
        """After the program's threads have left."""
