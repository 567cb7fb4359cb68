"""A load's throughput, latency and memory, in total and over time."""

import statistics
from typing import Any

import numpy as np

from ortstress.checks.overlap import count_many_overlapping
from ortstress.data.load import BEGIN, DUE, END, STEP, Tick
from ortstress.data.steps import Replay
from ortstress.data.trial import Trial
from ortstress.engine.results import LoadResult, Sample
from ortstress.engine.streams import Streams
from ortstress.engine.subject import Subject
from ortstress.profiling.latency import Latencies

_MAX_SAMPLES = 400


class Meter:
    def __init__(self, subject: Subject, trial: Trial) -> None:
        assert trial.load is not None
        self._trial = trial
        self._load = trial.load
        self._result = LoadResult(subject.variant.label, trial.load.rate)
        self._latencies = Latencies()
        self._streams = Streams()
        self._sample_ns = max(0.25, trial.load.seconds / _MAX_SAMPLES) * 1e9
        self._recent = Latencies()
        self._sampled_at = self._last_end = 0
        self._resting_mb: list[float] = []
        self.begin = 0
        self.overlapped = 0

    def take(self, tick: Tick, rows_by_thread: "list[np.ndarray[Any, Any]]") -> None:
        self.begin, self._sampled_at = tick.begin, self._sampled_at or tick.begin
        rows = np.concatenate(rows_by_thread)
        failed = [call for call in tick.calls if call.traits.runs and (call.error or call.mismatch)]
        self._result.runs += len(rows) + len(failed)
        self._result.missed += tick.missed
        self._resting_mb += [size / 1e6 for size in tick.resting_bytes]
        latencies = rows[:, END] - rows[:, DUE]
        self._latencies.add(latencies)
        self._recent.add(latencies)
        self._last_end = max(self._last_end, int(rows[:, END].max(initial=0)))
        others = np.array([(call.begin, call.end) for call in tick.calls if call.thread >= 0], np.int64).reshape(-1, 2)
        # A replay is due when it is launched, after any wait for the device.
        in_ort = np.column_stack([np.maximum(rows[:, BEGIN], rows[:, DUE]), rows[:, END]])
        self.overlapped += count_many_overlapping(np.concatenate([in_ort, others]))
        for thread, own in zip(self._trial.threads, rows_by_thread, strict=False):
            for number, step in enumerate(thread.steps):
                if isinstance(step.action, Replay):
                    mine = own[own[:, STEP] == number]
                    self._streams.add(thread.name, step.action.captured, mine[:, END] - mine[:, DUE])
        if tick.now - self._sampled_at >= self._sample_ns:
            recent, seconds = self._recent.milliseconds(), (tick.now - self._sampled_at) / 1e9
            at, rate = (tick.now - self.begin) / 1e9, self._recent.count / seconds
            self._result.samples.append(Sample(at, rate, recent["p50"], recent["p99"], tick.resident_bytes / 1e6))
            self._recent, self._sampled_at = Latencies(), tick.now

    def count_window(self, events: int, runs: int) -> None:
        self._result.windows += 1
        self._result.events += events
        self._result.runs_in_windows += runs

    def result(self) -> LoadResult:
        result = self._result
        result.seconds = max(self._load.seconds, (self._last_end - self.begin) / 1e9)
        result.throughput = result.runs / result.seconds
        result.latency_ms = self._latencies.milliseconds()
        result.streams = self._streams.results(result.variant)
        # The first quarter is warm-up. An open window swells by design, so look between windows.
        is_rotating = self._load.window_seconds is not None
        memory = self._resting_mb if is_rotating else [sample.memory_mb for sample in result.samples]
        if quarter := len(memory) // 4:
            early, late = memory[quarter : 2 * quarter], memory[-quarter:]
            result.memory_growth_mb = statistics.median(late) - statistics.median(early)
        return result
