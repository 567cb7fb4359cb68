"""A wrapped program as an LTTng provider."""

from collections.abc import Callable, Mapping
from typing import Any

from ortstress.live.lttng.provider import Provider
from ortstress.live.lttng.tracer import Tracer
from ortstress.live.target import Target
from ortstress.live.wrap.watched import Listener, Run, Watched
from ortstress.profiling.windows import Session


class ProgramTracer(Tracer):
    """It tells each run on the thread that made it, as it ends, so that LTTng's time and context are the run's."""

    keywords = ("session",)

    def __init__(
        self, provider: Provider, program: Target, sessions: Callable[[], list[Watched]], audience: list[Listener]
    ) -> None:
        super().__init__(provider, program)
        self._sessions = sessions
        self._audience = audience
        self._has_run = False

    def follow_runs(self) -> None:
        is_wanted = not self.enabled.isdisjoint(("run", "run_failed", "node"))
        if is_wanted and self not in self._audience:
            self._audience.append(self)
        elif not is_wanted and self in self._audience:
            self._audience.remove(self)

    def hear(self, run: Run) -> None:
        self._has_run = True
        values = {"session": run.session.name, "tid": run.thread, "began_ns": run.began, "error": run.error}
        values["duration_ns"] = run.ended - run.began
        self.tell_run(values)

    def see(self, watched: Watched, session: Session, feed: Mapping[str, Any]) -> None:
        """No request goes into a trace."""

    def has_run_lately(self) -> bool:
        has_run, self._has_run = self._has_run, False
        return has_run

    def can_open_window(self) -> bool:
        # A program that has not run yet may still be creating its sessions, and a window takes in no later one.
        return any(watched.has_run for watched in self._sessions())
