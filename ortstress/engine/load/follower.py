"""Follows a load's ticks: measures it, and checks its outputs and each window as it ends."""

import base64
import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from ortstress.checks import Scope, check_all
from ortstress.checks.evidence import Evidence, GaveUp, LoadFigures, Symptom
from ortstress.data.history import Call, History, Window
from ortstress.data.load import BEGIN, COLUMNS, END, INSTANCE, Tick
from ortstress.data.steps import Replay
from ortstress.data.trial import Step, Trial
from ortstress.engine.load.meter import Meter
from ortstress.engine.outcome import Outcome
from ortstress.engine.resources import rule_out_shortage
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Worker
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import EVENT_CAP, MODEL_RUN, Trace, read_trace

Rows = np.ndarray[Any, Any]
_MAX_PROTOCOL_CALLS = 20_000
# Rows older than this are needed only by a window that is still open.
_RECENT_NS = 2_000_000_000
_SHOWN_CALLS = 300
_TOO_MANY_CHANGES = GaveUp(
    "linearizability",
    f"the load made over {_MAX_PROTOCOL_CALLS:,} starts and ends, too many to put in order. Run a shorter one too.",
)


class LoadWatcher:
    """Hears of a load as it goes. The base class ignores it."""

    def began(self, subject: Subject, worker: Worker) -> None: ...

    def ran(self, subject: Subject, thread: int, steps: Sequence[Step], rows: Rows) -> None: ...

    def called(self, subject: Subject, call: Call) -> None: ...

    def found(self, outcome: Outcome) -> None: ...

    def logged(self, stderr: str) -> None: ...

    def checked(self, window: Window, trace: Trace) -> None: ...

    def answered(self, number: int, answer: Any) -> None: ...

    def ended(self) -> None: ...


class LoadFollower:
    def __init__(
        self,
        subject: Subject,
        trial: Trial,
        worker: Worker,
        watcher: LoadWatcher,
        statistics: Statistics | None,
        found: Callable[[Outcome], None] | None = None,
    ) -> None:
        self._found = found or watcher.found
        self._subject = subject
        self._trial = trial
        self._worker = worker
        self._watcher = watcher
        self._statistics = statistics
        self._meter = Meter(subject, trial)
        self._rows: list[deque[Rows]] = [deque() for _ in range(len(trial.threads) + 1)]
        self._calls: deque[Call] = deque()
        self._protocol: list[Call] = []
        self._windows: list[Window] = []
        self._answers: list[tuple[int, Any]] = []
        self._tids: list[int] = []
        # Per thread: every call that began before this time has been heard of.
        self._settled = [0] * (len(trial.threads) + 1)
        self._wall_offset: int | None = None
        self._clock_set_at = 0
        self._outcome = Outcome(subject, trial, History())
        watcher.began(subject, worker)

    def __call__(self, body: bytes) -> None:
        tick = msgspec.json.decode(body, type=Tick)
        self._tids = tick.tids
        self._wall_offset = tick.wall_offset or self._wall_offset
        self._clock_set_at = tick.now if tick.wall_offset is None else self._clock_set_at
        fresh = [np.frombuffer(base64.b64decode(text), np.int64).reshape(-1, len(COLUMNS)) for text in tick.rows]
        for thread, rows in enumerate(fresh):
            if len(rows):
                self._rows[thread].append(rows)
                self._settled[thread] = int(rows[-1, END])
                self._watcher.ran(self._subject, thread, self._trial.threads[thread].steps, rows)
        for call in tick.calls:
            self._take_call(call)
        self._meter.take(tick, fresh)
        self._watcher.logged(self._worker.take_stderr())
        self._check_calls(tick.calls)
        self._windows += tick.windows
        self._answers += tick.answers
        self._check_windows(min((self._settled[index] for index in self._runners), default=tick.now))
        self._forget_before(min([tick.now - _RECENT_NS, *self._needed_since(tick)]))

    @property
    def _runners(self) -> list[int]:
        return [n for n, thread in enumerate(self._trial.threads) if any(s.action.runs for s in thread.steps)]

    def _take_call(self, call: Call) -> None:
        self._watcher.called(self._subject, call)
        if call.thread >= 0:
            self._settled[call.thread] = max(self._settled[call.thread], call.end)
        is_change = call.traits.profiles
        if is_change and len(self._protocol) < _MAX_PROTOCOL_CALLS:
            self._protocol.append(call)
        if call.changed_window or (call.traits.runs and (call.error or call.mismatch)):
            self._calls.append(call)

    def _needed_since(self, tick: Tick) -> list[int]:
        waiting = [window.opening.begin - _RECENT_NS if window.opening else 0 for window in self._windows]
        return [*waiting, tick.open_since - _RECENT_NS] if tick.open_since else waiting

    def _forget_before(self, time: int) -> None:
        for rows in self._rows:
            # Past the cap the trace is lost anyway, so a window left open cannot make this grow for ever.
            while len(rows) > 1 and (rows[0][-1, END] < time or sum(map(len, rows)) > EVENT_CAP):
                rows.popleft()
        while self._calls and (self._calls[0].end < time or len(self._calls) > EVENT_CAP):
            self._calls.popleft()

    def _evidence(self, history: History, traces: dict[str, Trace] | None = None) -> Evidence:
        subject = self._subject
        return Evidence(subject.plan, self._trial, history, traces or {}, subject.expectations, subject.build.modules)

    def _check(self, evidence: Evidence, scope: Scope, shown: History) -> None:
        checked, outcome = check_all(evidence, scope), self._outcome
        outcome.cut_off += checked.cut_off
        outcome.gave_up += [each for each in checked.gave_up if each not in outcome.gave_up]
        self._note(checked.symptoms, shown)

    def _note(self, symptoms: list[Symptom], history: History) -> None:
        if symptoms:
            rule_out_shortage(symptoms, "", self._worker.traces, self._worker.pid)
            self._found(Outcome(self._subject, self._trial, history, symptoms))
            self._outcome.symptoms += {s.key: s for s in symptoms if not self._outcome.symptom(s.key)}.values()

    def _check_calls(self, calls: list[Call]) -> None:
        prefixes = tuple({f"{call.trace_prefix}_" for call in calls if call.trace_prefix})
        # A shared prefix cannot be split by tick; a search checks those.
        own = [dataclasses.replace(c, trace_prefix="") if "/shared-" in c.trace_prefix else c for c in calls]
        paths = (
            [entry.path for entry in os.scandir(self._worker.traces) if entry.path.startswith(prefixes)]
            if prefixes
            else []
        )
        traces = {path: read_trace(path) for path in paths}
        self._check(self._evidence(History(own), traces), Scope.CALLS, History(own[:_SHOWN_CALLS]))
        for path in paths:
            os.unlink(path)

    def _check_windows(self, settled: float) -> None:
        for window in list(self._windows):
            # It waits for the calls that opened and ended it, and for every run that began before its end.
            changes = [change for change in (window.opening, *window.endings[:1]) if change]
            is_heard = all(change.thread < 0 or self._settled[change.thread] >= change.end for change in changes)
            if settled == float("inf") or (window.endings and is_heard and settled > window.endings[0].end):
                self._windows.remove(window)
                self._check_window(window)
        if not self._windows:
            while self._answers:
                self._watcher.answered(*self._answers.pop(0))

    def _check_window(self, window: Window) -> None:
        since = window.opening.begin if window.opening else 0
        until = window.endings[0].end if window.endings else 1 << 62
        calls = self._calls_between(since - 1_000_000, until + 1_000_000, window.instance)
        offset = None if self._clock_set_at > since else self._wall_offset
        history = History(calls, [window], wall_offset=offset, begin=self._meter.begin)
        traces = {window.path: read_trace(window.path)} if os.path.exists(window.path) else {}
        shown = dataclasses.replace(history, calls=sorted(calls, key=lambda call: call.begin)[:_SHOWN_CALLS])
        self._check(self._evidence(history, traces), Scope.WINDOW, shown)
        for path, trace in traces.items():
            runs = trace.name_ids.count(trace.names.index(MODEL_RUN)) if MODEL_RUN in trace.names else 0
            self._meter.count_window(len(trace.starts), runs)
            self._watcher.checked(window, trace)
            if self._statistics is not None and not trace.problem:
                self._statistics.add_file(path)
            os.unlink(path)
            if not self._outcome.traces:
                self._outcome.history, self._outcome.traces = shown, traces
        with contextlib.suppress(EOFError):
            self._worker.tell("command", {"do": "checked"})

    def _calls_between(self, since: int, until: int, instance: int | None = None) -> list[Call]:
        calls = [call for call in self._calls if call.end >= since and call.begin <= until]
        for thread, batches in enumerate(self._rows):
            for rows in batches:
                wanted = (rows[:, END] >= since) & (rows[:, BEGIN] <= until)
                if instance is not None:
                    wanted &= rows[:, INSTANCE] == instance
                for number, given, owner, _, begin, end in rows[wanted].tolist():
                    step = self._trial.threads[thread].steps[number]
                    call = Call(thread, number, step.kind, step.session, given, self._tids[thread], owner, begin, end)
                    graph = self._subject.plan.sessions[step.session].graph
                    if graph and isinstance(step.action, Replay):
                        call.uncaptured = not (graph.capture and step.action.captured)
                    calls.append(call)
        return calls

    def conclude(self, history: History) -> Outcome:
        outcome, load = self._outcome, self._subject.variant.scenario.load
        if history.death:
            outcome.history = history
            self._check(self._evidence(history), Scope.WHOLE, history)
        else:
            self._check_windows(float("inf"))
            if not outcome.history.calls:
                last = max(self._settled)
                recent = self._calls_between(last - 20_000_000 - int(20e9 * self._subject.plan.run_seconds), last)
                outcome.history = History(sorted(recent, key=lambda call: call.begin)[-_SHOWN_CALLS:])
        outcome.load = result = self._meter.result()
        outcome.runs, outcome.overlapped = result.runs, self._meter.overlapped
        if load is not None and not history.death:
            if len(self._protocol) == _MAX_PROTOCOL_CALLS:
                outcome.gave_up.append(_TOO_MANY_CHANGES)
                self._protocol.clear()
            figures = LoadFigures(load.thresholds, result.latency_ms, result.throughput, result.memory_growth_mb)
            evidence = dataclasses.replace(self._evidence(History(self._protocol)), load=figures)
            self._check(evidence, Scope.WHOLE, outcome.history)
        self._watcher.ended()
        return outcome
