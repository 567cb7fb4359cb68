"""Latency and memory of the new release over the old, measured in turns so that both meet the same machine."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.model.trial import Load, Thread

ROUNDS = 8
# Student's t for 95% on both sides, with ROUNDS - 1 degrees of freedom.
_T = 2.365
# A load samples its memory four times a second.
_LEAST_ROUND_SECONDS = 0.4
# So that the first run, which allocates, is not the median.
_LEAST_RUNS = 5


class Ratio(Struct):
    """New over old, with its 95% interval."""

    measure: str
    variant: str
    old: float
    new: float
    ratio: float
    low: float
    high: float


class Side(NamedTuple):
    runner: Runner
    subject: Subject


class _Round(NamedTuple):
    p50_ms: float
    memory_mb: float


def compare_costs(old: Side, new: Side, label: str) -> list[Ratio]:
    """Empty if the scenario makes no runs, or if a release did not get through them."""
    seconds = max(_LEAST_ROUND_SECONDS, _LEAST_RUNS * max(side.subject.plan.run_seconds for side in (old, new)))
    olds: list[_Round] = []
    news: list[_Round] = []
    turns = [(old, olds), (new, news)]
    for _ in range(ROUNDS):
        turns.reverse()
        for side, rounds in turns:
            measured = _measure(side, seconds)
            if measured is None:
                return []
            rounds.append(measured)
    return [
        ratio_of(measure, label, [each[column] for each in olds], [each[column] for each in news])
        for column, measure in enumerate(_Round._fields)
    ]


def ratio_of(measure: str, label: str, olds: Sequence[float], news: Sequence[float]) -> Ratio:
    """Of ROUNDS pairs. In logarithms, so that twice as slow and twice as fast weigh alike."""
    logarithms = [math.log(new / old) for old, new in zip(olds, news, strict=True)]
    middle = statistics.fmean(logarithms)
    margin = _T * statistics.stdev(logarithms) / math.sqrt(ROUNDS)
    ratio, low, high = map(math.exp, (middle, middle - margin, middle + margin))
    return Ratio(measure, label, statistics.geometric_mean(olds), statistics.geometric_mean(news), ratio, low, high)


def _measure(side: Side, seconds: float) -> _Round | None:
    """One caller, with no profiler, in a process of its own."""
    subject = side.subject.without_profiling
    runs = next(filter(None, ([step for step in each.steps if step.action.runs] for each in subject.threads)), None)
    if runs is None:
        return None
    caller = Thread("caller", tuple(runs[:1] * subject.input_count(runs[0])))
    program = dataclasses.replace(subject, threads=(caller,)).program()
    side.runner.renew(subject)
    load = side.runner.run(subject, dataclasses.replace(program, load=Load(seconds))).load
    if load is None or not load.samples or not load.latency_ms.get("p50"):
        return None
    return _Round(load.latency_ms["p50"], max(sample.memory_mb for sample in load.samples))
