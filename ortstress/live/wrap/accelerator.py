"""A basic window's part on an accelerator: twins with the provider's basic profiling on repeat its runs."""

import threading
from collections.abc import Callable
from pathlib import Path

from ortstress.errors import CannotRun
from ortstress.live.target import Message
from ortstress.live.wrap.session_window import as_reason
from ortstress.live.wrap.watched import Watched
from ortstress.live.wrap.window import DetailedWindow


class AcceleratorTimers:
    """With no session on such a provider, it does nothing. The window counts and times the runs in any case."""

    def __init__(
        self, sessions: list[Watched], max_events: int, folder: Callable[[], Path], twins_in_use: threading.Lock
    ) -> None:
        self._twins_in_use = twins_in_use
        self._twins: DetailedWindow | None = None
        self._traces: list[Message] = []
        # By session: why its time on the accelerator is not known.
        self.left_out: dict[str, str] = {}
        wanted = [each for each in sessions if each.twins is not None and each.twins.profiling_provider]
        if not wanted:
            return
        if not twins_in_use.acquire(blocking=False):
            self.left_out = {each.name: "another listener has a window open on its provider" for each in wanted}
            return
        try:
            self._twins = DetailedWindow(wanted, max_events, folder(), "basic")
            self.left_out = dict(self._twins.left_out)
        except (CannotRun, OSError) as error:
            self.left_out = {each.name: as_reason(error) for each in wanted}
        finally:
            if self._twins is None:
                twins_in_use.release()

    def attend(self) -> dict[str, str]:
        """Returns the sessions that have been left out since the last call, with the reasons."""
        twins = self._twins
        if twins is None:
            return {}
        twins.attend()
        twins.take_settled()
        if twins.full_at is not None:
            self.end()
        return twins.take_leavers()

    def end(self) -> list[Message]:
        twins, self._twins = self._twins, None
        if twins is not None:
            try:
                self._traces = twins.traces(twins.end())
                for described in self._traces:
                    del described["path"]  # a basic window keeps no trace of ORT's
            finally:
                self._twins_in_use.release()
        return self._traces
