"""Splits a trace into its runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ortstress.checks.evidence import Evidence, Shape
from ortstress.model.history import Call
from ortstress.profiling.trace import MODEL_RUN, OUTSIDE_RUNS, Trace

# ORT's optimisers number the nodes that they make, and not always alike.
_GENERATED = re.compile(r"_token_\d+")
# A node that a provider has compiled is named after that provider, a plugin's twice, and numbered anew in each session.
_COMPILED = re.compile(r"\w*ExecutionProvider_|(.+)_\1_\d")
REPLAY: Shape = Counter({MODEL_RUN: 1})


@dataclass
class Recorded:
    """One thread's events up to a model_run, or those that no model_run follows."""

    tid: int
    # A time inside it, in the trace's microseconds.
    at: float
    shape: Shape


def _without_numbers(name: str) -> str:
    return re.sub(r"_\d+", "", name) if _COMPILED.match(name) else _GENERATED.sub("", name)


def recorded_runs(trace: Trace) -> Iterator[Recorded]:
    names = [None if name in OUTSIDE_RUNS else _without_numbers(name) for name in trace.names]
    gathering: dict[int, list[str]] = defaultdict(list)
    last: dict[int, int] = {}
    known: dict[tuple[str, ...], Shape] = {}

    def gathered(tid: int) -> Recorded:
        events, index = tuple(gathering.pop(tid)), last[tid]
        shape = known.get(events) or known.setdefault(events, Counter(events))
        return Recorded(tid, trace.starts[index] + trace.durations[index] / 2, shape)

    for index, (tid, name_id) in enumerate(zip(trace.tids, trace.name_ids, strict=True)):
        name = names[name_id]
        if name is not None:
            gathering[tid].append(name)
            last[tid] = index
            if name == MODEL_RUN:
                yield gathered(tid)
    yield from map(gathered, list(gathering))


def expected_shape(evidence: Evidence, call: Call) -> Shape | None:
    if call.traits.uses_lane and not call.uncaptured:
        return REPLAY
    expectation = evidence.expectations.get(call.session)
    return expectation.shapes[call.input] if expectation and expectation.shapes else None


def difference(actual: Shape, least: Shape, most: Shape) -> str:
    missing, extra = least - actual, actual - most
    parts = [
        f"{count} x {name} {word}"
        for events, word in ((missing, "missing"), (extra, "too many"))
        for name, count in events.most_common(3)
    ]
    return ", ".join(parts)
