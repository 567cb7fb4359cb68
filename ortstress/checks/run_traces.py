"""A run that asks for its own profile gets a file of its own, with itself whole in it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, Shape, Symptom
from ortstress.checks.shapes import expected_shape, recorded_runs
from ortstress.checks.trace_files import check_trace
from ortstress.model.history import Call
from ortstress.profiling.trace import MODEL_RUN


def check_run_traces(evidence: Evidence) -> Iterator[Symptom]:
    by_prefix: dict[str, list[Call]] = defaultdict(list)
    for call in evidence.history.calls:
        if call.trace_prefix:
            by_prefix[call.trace_prefix].append(call)
    for prefix, calls in by_prefix.items():
        # An open window takes the run instead; a failed run may leave anything.
        if any(call.window >= 0 or call.error for call in calls) or _may_have_had_a_window(evidence, calls):
            continue
        traces = [trace for path, trace in evidence.traces.items() if path.startswith(f"{prefix}_")]
        if len(traces) < len(calls):
            message = f"{len(calls)} profiled runs with one prefix left {len(traces)} trace files"
            if len(calls) > 1:
                yield Symptom.at(calls[0], "trace_lost", "collision", f"{message}: the names collide")
            else:
                yield Symptom.at(calls[0], "trace_lost", "missing", message)
            continue
        wanted = [expected_shape(evidence, call) for call in calls]
        for trace in traces:
            broken = list(check_trace(trace, evidence.expectations.get(calls[0].session)))
            yield from broken
            total: Shape = sum((run.shape for run in recorded_runs(trace)), Counter())
            if not broken and total not in wanted and not (None in wanted and total[MODEL_RUN] == 1):
                yield Symptom.at(
                    calls[0], "trace_incomplete", "partial", "a profiled run is not whole in its own trace"
                )


def _may_have_had_a_window(evidence: Evidence, calls: list[Call]) -> bool:
    """A load does not record which window took a run."""
    return evidence.trial.load is not None and any(evidence.plan.sessions[c.session].profiles_from_start for c in calls)
