"""Follows a load's ticks, and hands its calls, each window and at last the whole to the checks."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import msgspec

from ortstress.checks import Scope, check_all
from ortstress.checks.evidence import Evidence, GaveUp, LoadFigures
from ortstress.engine.load.backlog import Backlog
from ortstress.engine.load.meter import Meter
from ortstress.engine.load.watcher import LoadWatcher
from ortstress.engine.outcome import Outcome
from ortstress.engine.resources import rule_out_shortage
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Worker
from ortstress.model.history import Call, History, Window
from ortstress.model.load import Rows, Tick
from ortstress.model.trial import Trial
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import MODEL_RUN, Trace, read_trace

# Putting more starts and ends in order would take longer than the load did.
_MAX_PROTOCOL_CALLS = 20_000
# A window is heard of a few ticks after it opened. Older calls are kept only for a window that is known.
_RECENT_NS = 2_000_000_000
# Calls this close to a window are shown to its checks too, since the two are timed by different clocks.
_EDGE_NS = 1_000_000
# As many as a timeline can show.
_SHOWN_CALLS = 300
_END_OF_TIME = 1 << 62
_TOO_MANY_CHANGES = GaveUp(
    "linearizability",
    f"the load made over {_MAX_PROTOCOL_CALLS:,} starts and ends, too many to put in order. Run a shorter one too.",
)
_decode_tick = msgspec.json.Decoder(Tick).decode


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
        self._subject = subject
        self._trial = trial
        self._worker = worker
        self._watcher = watcher
        self._statistics = statistics
        self._found = found
        self._meter = Meter(subject, trial)
        self._backlog = Backlog(subject.plan, trial)
        self._running_threads = [
            index for index, thread in enumerate(trial.threads) if any(step.action.runs for step in thread.steps)
        ]
        # Every start and end, for the check of their order.
        self._protocol: list[Call] = []
        # Windows that have ended and wait to be checked, and the answers that wait for them.
        self._windows: list[Window] = []
        self._answers: list[tuple[int, Any]] = []
        self._wall_offset: int | None = None
        self._clock_set_at = 0
        self._outcome = Outcome(subject, trial, History())
        watcher.began(subject, worker)

    def __call__(self, body: bytes) -> None:
        tick = _decode_tick(body)
        rows_by_thread = [packed.unpack() for packed in tick.rows]
        if tick.wall_offset is None:
            self._clock_set_at = tick.now
        else:
            self._wall_offset = tick.wall_offset
        self._backlog.add(tick.tids, rows_by_thread, tick.calls)
        self._meter.take(tick, rows_by_thread)
        self._protocol += [call for call in tick.calls if call.traits.profiles]
        del self._protocol[_MAX_PROTOCOL_CALLS:]
        self._tell_watcher(tick, rows_by_thread)
        if tick.calls:
            self._check_calls(tick.calls)
        self._windows += tick.windows
        self._answers += tick.answers
        self._check_windows([window for window in self._windows if self._is_settled(window)])
        self._backlog.forget_before(self._needed_since(tick) - _RECENT_NS)

    def _tell_watcher(self, tick: Tick, rows_by_thread: list[Rows]) -> None:
        for index, rows in enumerate(rows_by_thread):
            if len(rows):
                self._watcher.ran(self._subject, index, self._trial.threads[index].steps, rows)
        for call in tick.calls:
            self._watcher.called(self._subject, call)
        self._watcher.logged(self._worker.take_stderr())

    def _needed_since(self, tick: Tick) -> int:
        return min([tick.open_since or tick.now, *map(_opened_at, self._windows)])

    def _is_settled(self, window: Window) -> bool:
        """The calls that opened and ended it have been heard of, and so has every run that began before its end."""
        if not window.endings:
            return False
        settled, ending = self._backlog.settled, window.endings[0]
        changes = [change for change in (window.opening, ending) if change and change.thread >= 0]
        are_changes_heard = all(settled[change.thread] >= change.end for change in changes)
        return are_changes_heard and all(settled[thread] > ending.end for thread in self._running_threads)

    def _evidence(self, history: History, traces: dict[str, Trace] | None = None) -> Evidence:
        subject = self._subject
        return Evidence(subject.plan, self._trial, history, traces or {}, subject.expectations, subject.build.modules)

    def _check(self, evidence: Evidence, scope: Scope, shown: History) -> None:
        checked, outcome = check_all(evidence, scope), self._outcome
        outcome.cut_off += checked.cut_off
        outcome.gave_up += [each for each in checked.gave_up if each not in outcome.gave_up]
        if checked.symptoms:
            rule_out_shortage(checked.symptoms, shown.stderr, self._worker.traces, self._worker.pid, evidence.plan)
            if self._found is not None:
                self._found(Outcome(self._subject, self._trial, shown, checked.symptoms))
            outcome.symptoms += [symptom for symptom in checked.symptoms if not outcome.symptom(symptom.key)]

    def _check_calls(self, calls: list[Call]) -> None:
        prefixes = tuple({f"{call.trace_prefix}_" for call in calls if call.trace_prefix})
        paths = [entry.path for entry in os.scandir(self._worker.traces) if entry.path.startswith(prefixes)]
        traces = {path: read_trace(path) for path in paths}
        # A shared prefix cannot be split by tick; a search checks those.
        own = [
            dataclasses.replace(call, trace_prefix="") if "/shared-" in call.trace_prefix else call for call in calls
        ]
        self._check(self._evidence(History(own), traces), Scope.CALLS, History(own[:_SHOWN_CALLS]))
        for path in paths:
            os.unlink(path)

    def _check_windows(self, windows: list[Window]) -> None:
        for window in windows:
            self._windows.remove(window)
            self._check_window(window)
        while self._answers and not self._windows:
            self._watcher.answered(*self._answers.pop(0))

    def _check_window(self, window: Window) -> None:
        since, until = _opened_at(window), window.endings[0].end if window.endings else _END_OF_TIME
        calls = self._backlog.between(since - _EDGE_NS, until + _EDGE_NS, window.instance)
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

    def conclude(self, history: History) -> Outcome:
        """`history` is what the worker returned at the end, or what its death left behind."""
        outcome = self._outcome
        if not history.death:
            self._check_windows(list(self._windows))
        outcome.load = self._meter.result()
        outcome.runs, outcome.overlapped = outcome.load.runs, self._meter.overlapped
        if history.death:
            outcome.history = history
            self._check(self._evidence(history), Scope.WHOLE, history)
        else:
            outcome.history.calls = outcome.history.calls or self._backlog.latest(_SHOWN_CALLS)
            outcome.history.memory_record = history.memory_record
            self._check_whole(history)
        self._watcher.ended()
        return outcome

    def _check_whole(self, history: History) -> None:
        outcome, settings = self._outcome, self._subject.variant.scenario.load
        if len(self._protocol) == _MAX_PROTOCOL_CALLS:
            outcome.gave_up.append(_TOO_MANY_CHANGES)
            self._protocol.clear()
        evidence = self._evidence(History(self._protocol, code=history.code))
        if settings is not None and (result := outcome.load) is not None:
            figures = LoadFigures(settings.thresholds, result.latency_ms, result.throughput, result.memory_growth_mb)
            evidence = dataclasses.replace(evidence, load=figures)
        self._check(evidence, Scope.WHOLE, outcome.history)


def _opened_at(window: Window) -> int:
    """0 for one that came with its session."""
    return window.opening.begin if window.opening else 0
