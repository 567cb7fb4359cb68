"""A run of ortstress as the target of `ortstress attach`."""

import contextlib
import itertools
import json
import os
import shutil
import threading
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import numpy as np

from ortstress.campaign.events import Event, Started, TrialFinished
from ortstress.engine.load.watcher import LoadWatcher
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Worker
from ortstress.errors import CannotRun
from ortstress.live.addresses import ADDRESS_FILE
from ortstress.live.hub import Hub, log_ort_lines
from ortstress.live.serving import Server
from ortstress.live.sink import INFO, VERBOSE, WARNING, Sink
from ortstress.live.target import MAX_NODE_EVENTS, Message
from ortstress.live.visitor import Visitor
from ortstress.model.files import replace_file
from ortstress.model.history import Call, Window
from ortstress.model.load import BEGIN, END, STEP, Rows
from ortstress.model.trial import Step
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.latency import Latencies
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import KERNEL_SUFFIX, Trace

# For each thread and tick. Formatting more would take a core from the load.
_MAX_RUN_EVENTS = 200
# A worker answers between windows, and a large model's window can take this long to open.
_ANSWER_SECONDS = 60
_PLAN_KEYS = ("model", "guard", "options", "config", "provider", "provider_options")


@dataclass
class _Window:
    detail: str
    # How many more events may go into traces that are kept for the visitor.
    events_to_keep: int
    latencies: Latencies = field(default_factory=Latencies)
    statistics: Statistics = field(default_factory=lambda: Statistics(ProfilingConfig()))
    traces: list[Message] = field(default_factory=list)


class AttachedRun(LoadWatcher):
    """Give it to a run three times: as a listener on the bus, as the load's watcher, and `serving` as the service."""

    def __init__(self, hub: Hub, out: Path) -> None:
        self.hub = hub
        # Replaced, never changed, so that any thread may read it without a lock.
        self.visits: tuple[_Visit, ...] = ()
        self._replacing = threading.Lock()
        self._address_file = out / ADDRESS_FILE
        self._subjects: Sequence[Subject] = ()
        self._load: tuple[Subject, Worker] | None = None
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        self._answered = threading.Condition()

    @contextlib.asynccontextmanager
    async def serving(self, scratch: Path) -> AsyncIterator[None]:
        server = self._start_server()
        try:
            yield
        finally:
            self.ended()
            if server is not None:
                self._address_file.unlink(missing_ok=True)
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(server.stop)

    def _start_server(self) -> Server | None:
        if os.environ.get("ORTSTRESS_ATTACH") == "off":
            return None
        try:
            server = Server(self)
        except (OSError, CannotRun) as error:
            self.hub.log(WARNING, "logs", "note", text=f"This run cannot be attached to: {error}")
            return None
        with contextlib.suppress(OSError):  # the report will say that the disk is full
            replace_file(self._address_file, json.dumps({"socket": str(server.path)}).encode())
        return server

    def describe(self) -> Message:
        names = dict.fromkeys(name for subject in self._subjects for name in subject.plan.sessions)
        return {"kind": "run", "sessions": list(names)}

    def receive(self, visitor: Visitor) -> "_Visit":
        visit = _Visit(self, visitor)
        self.hub.add(visitor.sink)
        with self._replacing:
            self.visits = (*self.visits, visit)
        return visit

    def dismiss(self, visit: "_Visit") -> None:
        self.hub.remove(visit.visitor.sink)
        with self._replacing:
            self.visits = tuple(other for other in self.visits if other is not visit)

    @property
    def is_loading(self) -> bool:
        return self._load is not None

    def _windows(self) -> list[tuple[Visitor, _Window]]:
        return [(visit.visitor, window) for visit in self.visits if (window := visit.window)]

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._subjects = event.subjects
        elif isinstance(event, TrialFinished) and event.outcome.load is None and self.visits:
            self._trial_finished(event.outcome)

    def _trial_finished(self, outcome: Outcome) -> None:
        runs = [call for call in outcome.history.calls if call.traits.runs]
        for visitor, window in self._windows():
            window.latencies.add(np.array([call.end - call.begin for call in runs], np.int64))
            for call in runs:
                thread, length = outcome.trial.threads[call.thread].name, (call.end - call.begin) / 1000
                self.hub.log(INFO, "profiling", "run", [visitor.sink], thread=thread, session=call.session, us=length)

    def began(self, subject: Subject, worker: Worker) -> None:
        self._load = subject, worker
        sessions = list(subject.plan.sessions)
        self.hub.log(INFO, "session", "load_started", variant=subject.variant.label, sessions=sessions)

    def ended(self) -> None:
        with self._answered:
            self._load = None
            self._answered.notify_all()

    def logged(self, stderr: str) -> None:
        log_ort_lines(self.hub, stderr)

    def called(self, subject: Subject, call: Call) -> None:
        if call.traits.profiles or call.traits.changes_lifetime:
            keyword = "profiling" if call.traits.profiles else "session"
            self.hub.log(VERBOSE, keyword, call.kind, session=call.session, us=(call.end - call.begin) / 1000)

    def ran(self, subject: Subject, thread: int, steps: Sequence[Step], rows: Rows) -> None:
        def tell(level: int, keyword: str, sinks: list[Sink]) -> None:
            if not sinks:
                return
            for row in rows[:_MAX_RUN_EVENTS].tolist():
                fields = {"session": steps[row[STEP]].session, "us": (row[END] - row[BEGIN]) / 1000}
                fields["began_ns"] = row[BEGIN]
                self.hub.log(level, keyword, "run", sinks, thread=subject.threads[thread].name, **fields)
            for sink in sinks:
                sink.skip(len(rows) - _MAX_RUN_EVENTS)

        windows = self._windows()
        for _, window in windows:
            window.latencies.add(rows[:, END] - rows[:, BEGIN])
        tell(VERBOSE, "run", self.hub.wanting(VERBOSE, "run"))
        tell(INFO, "profiling", [visitor.sink for visitor, window in windows if window.detail == "basic"])

    def checked(self, window: Window, trace: Trace) -> None:
        self.hub.log(INFO, "profiling", "window_checked", session=window.session, events=len(trace.starts))
        detailed = [(visitor, theirs) for visitor, theirs in self._windows() if theirs.detail == "detailed"]
        if not detailed or trace.problem:
            return
        for visitor, theirs in detailed:
            theirs.statistics.add_file(trace.path)
            _keep(trace, window.session, visitor, theirs)
        sinks = [visitor.sink for visitor, _ in detailed]
        nodes = [index for index, name in enumerate(trace.name_ids) if trace.names[name].endswith(KERNEL_SUFFIX)]
        for index in nodes[:MAX_NODE_EVENTS]:
            name = trace.names[trace.name_ids[index]].removesuffix(KERNEL_SUFFIX)
            self.hub.log(INFO, "profiling", "node", sinks, session=window.session, name=name, us=trace.durations[index])
        for sink in sinks:
            sink.skip(len(nodes) - MAX_NODE_EVENTS)

    def answered(self, number: int, answer: Any) -> None:
        with self._answered:
            self._answers[number] = answer
            self._answered.notify_all()

    def ask_load(self, command: str, **fields: Any) -> Any:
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
            sinks = [visit.visitor.sink for visit in self.visits]
            wanted = min((sink.level for sink in sinks if "logs" in sink.keywords), default=usual)
            with contextlib.suppress(CannotRun):
                self.ask_load("log_level", level=wanted if wanted < usual else None)

    def state(self) -> list[Message]:
        if self._load is not None:
            return list(self.ask_load("state"))
        return [
            {"variant": subject.variant.label, "session": plan.name} | {key: getattr(plan, key) for key in _PLAN_KEYS}
            for subject in self._subjects
            for plan in subject.plan.sessions.values()
        ]


def _keep(trace: Trace, session: str, visitor: Visitor, window: _Window) -> None:
    """The load deletes each trace once it is checked."""
    if window.events_to_keep <= 0:
        return
    window.events_to_keep -= len(trace.starts)
    with contextlib.suppress(OSError):  # a visitor's full disk must not stop the run
        path = shutil.copy(trace.path, visitor.folder())
        window.traces.append({"session": session, "path": str(path)})
    if window.events_to_keep <= 0:
        visitor.log(INFO, "profiling", "window_full")


class _Visit:
    def __init__(self, run: AttachedRun, visitor: Visitor) -> None:
        self.visitor = visitor
        self.window: _Window | None = None
        self._run = run

    def listen(self) -> None:
        self._run.follow_levels()

    def state(self) -> list[Message]:
        return self._run.state()

    def open_window(self, detail: str, max_events: int, keep_traces: bool) -> Message:
        if detail == "detailed" and not self._run.ask_load("open_window"):
            raise CannotRun("no session can take a window: each has one open, or a guard other than drain.")
        self.window = _Window(detail, max_events if keep_traces else 0)
        return {}

    def close_window(self) -> Message:
        window = self.window
        assert window is not None
        if window.detail == "detailed":
            others = [visit.window for visit in self._run.visits if visit is not self]
            is_shared = any(other is not None and other.detail == "detailed" for other in others)
            with contextlib.suppress(CannotRun):  # the load's end closes it too
                self._run.ask_load("open_window" if is_shared else "close_window")
        self.window = None
        summary = {"detail": window.detail, "runs": window.latencies.count}
        summary["latency_ms"] = window.latencies.milliseconds()
        if window.detail == "detailed":
            statistics = window.statistics.summary()
            summary |= {key: statistics[key] for key in ("operations", "operator_types")} | {"traces": window.traces}
        return summary

    def start_recording(self, count: int) -> Message:
        raise CannotRun("this is a run of ortstress, whose requests come from its scenario. Record a wrapped program.")

    def end_recording(self) -> Message:
        return {}

    def attend(self) -> None:
        pass

    def leave(self) -> None:
        self._run.dismiss(self)
        if "logs" in self.visitor.sink.keywords:
            self._run.follow_levels()
