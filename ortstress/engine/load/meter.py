"""A load's throughput, latency and memory, in total and over time."""

import statistics

import numpy as np

from ortstress.checks.overlap import count_many_overlapping
from ortstress.engine.results import LoadResult, Sample
from ortstress.engine.streams import Streams
from ortstress.engine.subject import Subject
from ortstress.model.history import Call
from ortstress.model.load import BEGIN, DUE, END, STEP, Rows, Tick, is_request
from ortstress.model.steps import Replay
from ortstress.model.trial import Trial
from ortstress.profiling.latency import Latencies

# Enough points for a chart, however long the load.
_MAX_SAMPLES = 400
# A shorter sample would hold only one or two ticks.
_SHORTEST_SAMPLE_SECONDS = 0.25


class Meter:
    def __init__(self, subject: Subject, trial: Trial) -> None:
        assert trial.load is not None
        self._threads = trial.threads
        self._load = trial.load
        self._result = LoadResult(subject.variant.label, trial.load.rate)
        self._latencies = Latencies()
        self._streams = Streams()
        self._sample_ns = max(_SHORTEST_SAMPLE_SECONDS, trial.load.seconds / _MAX_SAMPLES) * 1e9
        # Since the last sample.
        self._recent = Latencies()
        self._sampled_at = 0
        self._last_end = 0
        self._resting_mb: list[float] = []
        self.begin = 0
        self.overlapped = 0

    def take(self, tick: Tick, rows_by_thread: list[Rows]) -> None:
        self.begin = tick.begin
        self._sampled_at = self._sampled_at or tick.begin
        rows = np.concatenate(rows_by_thread)
        failed = [call for call in tick.calls if is_request(call.traits) and (call.error or call.mismatch)]
        self._result.runs += len(rows) + len(failed)
        self._result.missed += tick.missed
        self._resting_mb += [size / 1e6 for size in tick.resting_bytes]
        latencies = rows[:, END] - rows[:, DUE]
        self._latencies.add(latencies)
        self._recent.add(latencies)
        self._last_end = max(self._last_end, int(rows[:, END].max(initial=0)))
        self.overlapped += _count_overlapping(rows, tick.calls)
        self._time_lanes(rows_by_thread)
        if tick.now - self._sampled_at >= self._sample_ns:
            self._sample(tick)

    def _time_lanes(self, rows_by_thread: list[Rows]) -> None:
        for thread, rows in zip(self._threads, rows_by_thread, strict=True):
            for number, step in enumerate(thread.steps):
                if isinstance(step.action, Replay):
                    replays = rows[rows[:, STEP] == number]
                    self._streams.add(thread.name, step.action.captured, replays[:, END] - replays[:, DUE])

    def _sample(self, tick: Tick) -> None:
        latency_ms = self._recent.milliseconds()
        sample = Sample(
            seconds=(tick.now - self.begin) / 1e9,
            runs_per_second=self._recent.count / ((tick.now - self._sampled_at) / 1e9),
            p50_ms=latency_ms["p50"],
            p99_ms=latency_ms["p99"],
            memory_mb=tick.resident_bytes / 1e6,
        )
        self._result.samples.append(sample)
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
        if self._load.window_seconds is None:
            result.memory_growth_mb = _growth([sample.memory_mb for sample in result.samples])
        else:
            # An open window swells by design, so look between windows.
            result.memory_growth_mb = _growth(self._resting_mb)
        return result


def _count_overlapping(rows: Rows, calls: list[Call]) -> int:
    # A replay is due when it is launched, after any wait for the device.
    intervals = np.column_stack([np.maximum(rows[:, BEGIN], rows[:, DUE]), rows[:, END]])
    # A run with a trace of its own comes both as a row and as a call, and does not overlap itself.
    others = [(call.begin, call.end) for call in calls if call.thread >= 0 and not _is_row_too(call)]
    return count_many_overlapping(np.concatenate([intervals, others]) if others else intervals)


def _is_row_too(call: Call) -> bool:
    return is_request(call.traits) and not (call.error or call.mismatch)


def _growth(sizes: list[float]) -> float | None:
    """From the second quarter to the last. The first is warm-up."""
    quarter = len(sizes) // 4
    if not quarter:
        return None
    return statistics.median(sizes[-quarter:]) - statistics.median(sizes[quarter : 2 * quarter])
