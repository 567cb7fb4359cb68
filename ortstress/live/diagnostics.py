"""Connects listeners to whatever the engine is doing now."""

import contextlib
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortstress.campaign.events import Event, Started, TrialFinished
from ortstress.campaign.tally import Tally
from ortstress.data.history import Call, Window
from ortstress.data.load import BEGIN, END, STEP
from ortstress.data.trial import Step
from ortstress.engine.load.follower import LoadWatcher, Rows
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Worker
from ortstress.errors import CannotRun
from ortstress.live.hub import INFO, VERBOSE, Hub, Sink
from ortstress.live.log import log_ort_lines
from ortstress.live.visitor import Visitor
from ortstress.profiling.trace import KERNEL_SUFFIX, Trace

# Per thread and tick, and per trace. Formatting more would take a core from the load.
_MAX_RUN_EVENTS, _MAX_NODE_EVENTS = 200, 5000
_ANSWER_SECONDS = 60


class Diagnostics(LoadWatcher):
    def __init__(self, hub: Hub, tally: Tally) -> None:
        self.visitors: list[Visitor] = []
        self._hub = hub
        self._tally = tally
        self._subjects: Sequence[Subject] = ()
        self._load: tuple[Subject, Worker] | None = None
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        self._answered = threading.Condition()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._subjects = event.subjects
        elif isinstance(event, TrialFinished) and event.outcome.load is None and self.visitors:
            self._trial_finished(event.outcome)

    def _trial_finished(self, outcome: Outcome) -> None:
        runs = [call for call in outcome.history.calls if call.traits.runs]
        for visitor in filter(lambda visitor: visitor.window, self.visitors):
            visitor.latencies.add(np.array([call.end - call.begin for call in runs], np.int64))
            for call in runs:
                thread, length = outcome.trial.threads[call.thread].name, (call.end - call.begin) / 1000
                self._hub.log(INFO, "profiling", "run", [visitor.sink], thread=thread, session=call.session, us=length)

    def began(self, subject: Subject, worker: Worker) -> None:
        self._load = subject, worker
        self._hub.log(
            INFO,
            "session",
            "load_started",
            variant=subject.variant.label,
            sessions=list(subject.plan.sessions),
        )

    def ended(self) -> None:
        with self._answered:
            self._load = None
            self._answered.notify_all()

    def found(self, outcome: Outcome) -> None:
        self._tally.sight(outcome, "load")

    def logged(self, stderr: str) -> None:
        log_ort_lines(self._hub, stderr)

    def called(self, subject: Subject, call: Call) -> None:
        if call.traits.profiles or call.traits.changes_lifetime:
            keyword = "profiling" if call.traits.profiles else "session"
            self._hub.log(VERBOSE, keyword, call.kind, session=call.session, us=(call.end - call.begin) / 1000)

    def ran(self, subject: Subject, thread: int, steps: Sequence[Step], rows: Rows) -> None:
        windows = [visitor for visitor in self.visitors if visitor.window == "basic"]
        for visitor in self.visitors:
            if visitor.window:
                visitor.latencies.add(rows[:, END] - rows[:, BEGIN])
        listening = (
            (VERBOSE, "run", self._hub.wanting(VERBOSE, "run")),
            (INFO, "profiling", [v.sink for v in windows]),
        )
        for level, keyword, sinks in listening:
            for row in rows[:_MAX_RUN_EVENTS].tolist() if sinks else ():
                fields = {"session": steps[row[STEP]].session, "us": (row[END] - row[BEGIN]) / 1000}
                self._hub.log(level, keyword, "run", sinks, thread=subject.threads[thread].name, **fields)
            _skip(sinks, len(rows) - _MAX_RUN_EVENTS)

    def checked(self, window: Window, trace: Trace) -> None:
        self._hub.log(INFO, "profiling", "window_checked", session=window.session, events=len(trace.starts))
        detailed = [visitor for visitor in self.visitors if visitor.window == "detailed"]
        if not detailed or trace.problem:
            return
        for visitor in detailed:
            visitor.statistics.add_file(trace.path)
        sinks = [visitor.sink for visitor in detailed]
        nodes = [index for index, name in enumerate(trace.name_ids) if trace.names[name].endswith(KERNEL_SUFFIX)]
        for index in nodes[:_MAX_NODE_EVENTS]:
            name = trace.names[trace.name_ids[index]].removesuffix(KERNEL_SUFFIX)
            self._hub.log(
                INFO, "profiling", "node", sinks, session=window.session, name=name, us=trace.durations[index]
            )
        _skip(sinks, len(nodes) - _MAX_NODE_EVENTS)

    def answered(self, number: int, answer: Any) -> None:
        with self._answered:
            self._answers[number] = answer
            self._answered.notify_all()

    def _ask_load(self, command: str, **fields: Any) -> Any:
        """Blocks until the worker has answered."""
        load, number = self._load, next(self._numbers)
        if load is not None:
            with contextlib.suppress(EOFError):
                load[1].tell("command", {"do": command, "number": number, **fields})
        with self._answered:
            self._answered.wait_for(
                lambda: number in self._answers or self._load is not load or load is None, _ANSWER_SECONDS
            )
            if number not in self._answers:
                raise CannotRun("no load is running to answer that. A search's sessions live for one trial only.")
            return self._answers.pop(number)

    def follow_levels(self) -> None:
        """ORT logs as much as the most curious visitor wants, and goes back when that visitor leaves."""
        load = self._load
        if load is not None:
            usual = load[0].plan.process.log_level
            wanted = min((v.sink.level for v in self.visitors if "logs" in v.sink.keywords), default=usual)
            with contextlib.suppress(CannotRun):
                self._ask_load("log_level", level=wanted if wanted < usual else None)

    def capture_state(self) -> list[dict[str, Any]]:
        if self._load is not None:
            return list(self._ask_load("state"))
        return [
            {"variant": subject.variant.label, "session": plan.name}
            | {
                key: getattr(plan, key)
                for key in ("model", "guard", "options", "config", "provider", "provider_options")
            }
            for subject in self._subjects
            for plan in subject.plan.sessions.values()
        ]

    def open_window(self, visitor: Visitor, detail: str) -> None:
        if detail == "detailed" and not self._ask_load("open_window"):
            raise CannotRun("no session can take a window: each has one open, or a guard other than drain.")
        visitor.open_window(detail)

    def close_window(self, visitor: Visitor) -> dict[str, Any]:
        detail = visitor.window
        if detail == "detailed":
            shared = any(other.window == "detailed" for other in self.visitors if other is not visitor)
            with contextlib.suppress(CannotRun):  # the load's end closes it too
                self._ask_load("open_window" if shared else "close_window")
        visitor.window = None
        summary = {
            "detail": detail,
            "runs": visitor.latencies.count,
            "latency_ms": visitor.latencies.milliseconds(),
        }
        return summary | ({"operations": visitor.statistics.summary()["operations"]} if detail == "detailed" else {})


def _skip(sinks: Sequence[Sink], count: int) -> None:
    for sink in sinks if count > 0 else ():
        sink.skip(count)
