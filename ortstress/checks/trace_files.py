"""Every window has a file of its own, which is valid JSON, nests on each thread and is under the cap."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, Expectation, Symptom
from ortstress.profiling.trace import EVENT_CAP, KERNEL_SUFFIX, MODEL_RUN, Trace

# ORT truncates a span's start and its duration separately.
_ROUNDING_US = 1


def check_trace_files(evidence: Evidence) -> Iterator[Symptom]:
    windows = [window for window in evidence.history.windows if window.path]
    sharers = Counter(window.path for window in windows)
    for window in windows:
        name = os.path.basename(window.path)
        if sharers[window.path] > 1:
            message = f"{sharers[window.path]} sessions wrote their traces to one file, {name}: the names collide"
            yield Symptom("trace_lost", "collision", message)
        elif window.path not in evidence.traces:
            yield Symptom("trace_lost", "missing", f"end_profiling returned {name}, which does not exist")
        else:
            yield from check_trace(evidence.traces[window.path], evidence.expectations.get(window.session))


def check_trace(trace: Trace, expectation: Expectation | None = None) -> Iterator[Symptom]:
    if trace.problem:
        yield Symptom("trace_invalid", "unreadable", f"the trace cannot be read: {trace.problem}")
        return
    if trace.is_capped:
        message = f"the trace reached ORT's cap of {EVENT_CAP:,} events, and what came later was dropped"
        yield Symptom("trace_incomplete", "cap", message)
    for altered, name in (expectation or Expectation()).altered_names.items():
        if altered + KERNEL_SUFFIX in trace.names:
            yield Symptom("trace_invalid", "altered name", f"node {name!r} is written unescaped, and reads {altered!r}")
    if crossing := _first_crossing(trace):
        yield Symptom("trace_invalid", "nesting", crossing)


def _first_crossing(trace: Trace) -> str:
    """Spans come as they end, so a span's children and its neighbour are on top of its thread's stack."""
    stacks: dict[int, list[int]] = defaultdict(list)
    starts, durations = trace.starts, trace.durations
    # Merged runs are placed by an estimate, so only the spans of one run can be compared.
    is_merged = trace.is_merged
    for index, (tid, start, duration) in enumerate(zip(trace.tids, starts, durations, strict=True)):
        if duration < 0:
            return f"{trace.names[trace.name_ids[index]]} has a negative duration"
        stack = stacks[tid]
        while stack:
            other = stack[-1]
            early, late = (other, index) if starts[other] < start else (index, other)
            boundary, late_start = starts[early] + durations[early], starts[late]
            if starts[early] < late_start < boundary - _ROUNDING_US and (
                late_start + durations[late] > boundary + _ROUNDING_US
            ):
                first, second = (trace.names[trace.name_ids[each]] for each in (early, late))
                return (
                    f"on thread {tid}, {first} and {second} overlap and neither holds the other, at ts {late_start:.0f}"
                )
            if early == other:
                break
            stack.pop()
        stack.append(index)
        if is_merged and trace.names[trace.name_ids[index]] == MODEL_RUN:
            stacks.clear()
    return ""
