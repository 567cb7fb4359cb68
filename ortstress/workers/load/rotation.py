"""The thread of a load that rotates profiling windows and carries out `ortstress attach` commands."""

import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

from ortstress.model.steps import Action, EndProfiling, StartProfiling
from ortstress.model.trial import Load, Step
from ortstress.workers.actor import Actor
from ortstress.workers.memory import release_free_pages, resident_bytes
from ortstress.workers.state import read_state

# How late a window's end may be noticed.
_POLL_SECONDS = 0.02
# With no window to end, waking would only take the GIL from the load. A command wakes it at once.
_IDLE_POLL_SECONDS = 0.2


class Rotation:
    def __init__(self, actor: Actor, callers: Sequence[Actor], load: Load, before_visit: Callable[[], None]) -> None:
        """`before_visit` is called before a visitor's window opens."""
        self._before_visit = before_visit
        self._actor = actor
        self._callers = callers
        self._load = load
        # From the supervisor, and back: each command's number, and its answer.
        self.commands: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.answers: list[tuple[int, Any]] = []
        # Memory just after each window, when no trace is held.
        self.resting_bytes: list[int] = []
        plans = actor.context.plan.sessions
        self._rotating = list(plans) if load.window_seconds else []
        # A visitor must not provoke the races that a weaker guard allows.
        self._safe = [name for name, plan in plans.items() if plan.guard == "drain" and not plan.graph]
        # The sessions on which a visitor wants a window, and those on which one is open.
        self._requested: list[str] = []
        self._open = [name for name in self._rotating if plans[name].profiles_from_start]
        # When the open windows began, in seconds and in steps done.
        self._opened_at = (time.monotonic(), 0)
        # Traces that the supervisor has yet to check. No window opens while it is behind.
        self._unchecked = 0

    def keep(self, deadline: int) -> None:
        while (left := (deadline - time.monotonic_ns()) / 1e9) > 0:
            if self._open and self._is_due():
                self._end_windows()
            if not self._open and self._unchecked <= len(self._actor.sessions.live):
                self._open_windows()
            try:
                pause = _POLL_SECONDS if self._rotating or self._requested else _IDLE_POLL_SECONDS
                command = self.commands.get(timeout=min(left, pause))
            except queue.Empty:
                continue
            answer = self._obey(command)
            if "number" in command:
                self.answers.append((command["number"], answer))

    def _steps_done(self) -> int:
        return sum(self._actor.context.journal.progress[: len(self._callers)]) // 2

    def _is_due(self) -> bool:
        since, steps = self._opened_at
        seconds = self._load.window_seconds
        too_old = seconds is not None and time.monotonic() - since >= seconds
        return too_old or self._steps_done() - steps >= self._load.window_runs

    def _perform(self, action: Action, session: str) -> bool:
        (call,) = self._actor.take_steps([(0, Step.of(action, session))])
        self._actor.calls.append(call)
        return call.changed_window

    def _open_windows(self) -> None:
        wanted = dict.fromkeys(self._rotating + self._requested)
        self._opened_at = (time.monotonic(), self._steps_done())
        self._open = [name for name in wanted if self._perform(StartProfiling(), name)]

    def _end_windows(self) -> None:
        self._unchecked += sum(self._perform(EndProfiling(), name) for name in self._open)
        self._open = []
        release_free_pages()
        self.resting_bytes.append(resident_bytes())

    def _obey(self, command: dict[str, Any]) -> Any:
        match command["do"]:
            case "checked":
                self._unchecked = max(0, self._unchecked - 1)
            case "state":
                return read_state(self._actor.sessions)
            case "log_level":
                self._set_log_level(command["level"])
            case "open_window":
                self._before_visit()
                return self._reopen_windows(requested=self._safe)
            case "close_window":
                return self._reopen_windows(requested=[])
        return None

    def _reopen_windows(self, requested: list[str]) -> list[str]:
        self._end_windows()
        self._requested = requested
        self._open_windows()
        return self._open

    def _set_log_level(self, level: int | None) -> None:
        """A live session ignores the default logger's level, but a run's own level overrides the session's."""
        context = self._actor.context
        context.driver.set_log_level(context.plan.process.log_level if level is None else level)
        for caller in self._callers:
            options = None
            if level is not None:
                options = context.driver.run_options()
                options.logid, options.log_severity_level = str(caller.index), level
            caller.run_log_level, caller.standing_options = level, options
