"""Each check on a real history, quiet; then on the same history with one fact falsified."""

import copy
import dataclasses
from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.lab import ONE_THREAD, scenario

from ortstress.checks import check_all
from ortstress.checks.evidence import Evidence
from ortstress.checks.linearizability import is_linearizable
from ortstress.checks.overlap import count_many_overlapping, count_overlapping
from ortstress.model.history import Call

STEPS = ["run", "start_profiling", "run", "run", "end_profiling", "run"]
PARALLEL = {**ONE_THREAD, "execution_mode": "ORT_PARALLEL", "inter_op_num_threads": 2}


def evidence_of(lab, **session):
    subject = lab.prepare(scenario(STEPS, **session))
    outcome = copy.copy(lab.run(subject))
    assert not outcome.symptoms
    return Evidence(subject.plan, outcome.trial, outcome.history, outcome.traces, subject.expectations)


def causes(evidence):
    return [symptom.cause for symptom in check_all(evidence).symptoms]


def with_events(evidence, choose):
    ((path, trace),) = evidence.traces.items()
    kept = choose([(index, trace.names[name]) for index, name in enumerate(trace.name_ids)])
    columns = {
        name: array(getattr(trace, name).typecode, [getattr(trace, name)[index] for index, _ in kept])
        for name in ("name_ids", "tids", "starts", "durations")
    }
    return dataclasses.replace(evidence, traces={path: dataclasses.replace(trace, **columns)})


def without_last_kernel(events):
    last = max(index for index, name in events if name.endswith("_kernel_time"))
    return [event for event in events if event[0] != last]


def first_run_only(events):
    return events[: [name for _, name in events].index("model_run") + 1]


@pytest.mark.parametrize(
    ("choose", "cause"),
    [
        (without_last_kernel, "partial"),
        (first_run_only, "absent"),
        (lambda events: events + first_run_only(events), "twice"),
    ],
)
@pytest.mark.parametrize("model", ["builtin:mlp", "builtin:control_flow"])
def test_a_run_inside_the_window_is_there_once_and_whole(lab, model, choose, cause):
    assert causes(with_events(evidence_of(lab, model=model), choose)) == [cause]


def test_under_ort_parallel_the_totals_must_add_up(lab):
    evidence = evidence_of(lab, model="builtin:branching", options=PARALLEL)
    assert causes(with_events(evidence, without_last_kernel)) == ["totals"]


def test_a_recorded_run_must_belong_to_a_call(lab):
    evidence = evidence_of(lab)
    del evidence.history.calls[3]
    assert causes(evidence) == ["stray"]


def test_a_run_after_the_end_must_be_absent(lab):
    evidence = evidence_of(lab)
    late, ending = evidence.history.calls[3], evidence.history.calls[4]
    (change,) = evidence.history.windows[0].endings
    ending.begin = ending.end = change.begin = change.end = late.begin - 1
    late.window = -1
    assert causes(evidence) == ["outside"]


@pytest.mark.parametrize(("guard", "expected"), [("double_checked", []), ("drain", ["cut off"])])
def test_a_run_cut_by_the_edge_is_counted_and_is_a_finding_only_under_drain(lab, guard, expected):
    evidence = with_events(evidence_of(lab, guard=guard), lambda events: events[:-2])
    # Intervals are closed: a run that ends just as the end begins overlaps it.
    evidence.history.calls[3].end = evidence.history.calls[4].begin
    assert (causes(evidence), check_all(evidence).cut_off) == (expected, 1)


def test_a_failed_run_may_be_partial(lab):
    evidence = with_events(evidence_of(lab), without_last_kernel)
    call = evidence.history.calls[3]
    call.error, call.terminated = "Exiting due to terminate flag being set to true.", True
    assert causes(evidence) == []
    call.terminated = False
    assert [symptom.kind for symptom in check_all(evidence).symptoms] == ["run_error"]


def test_a_returned_path_must_exist(lab):
    assert causes(dataclasses.replace(evidence_of(lab), traces={})) == ["missing"]


def test_an_end_that_returns_nothing_from_an_open_window_is_not_linearizable(lab):
    evidence = evidence_of(lab)
    evidence.history.calls[4].trace = ""
    assert causes(evidence) == ["not linearizable"]


@pytest.mark.parametrize(("end_of_start", "expected"), [(9, False), (10, True), (15, True)])
def test_an_end_may_miss_a_window_only_while_it_overlaps_the_start(end_of_start, expected):
    calls = [
        Call(0, 0, "start_profiling", "s", begin=0, end=end_of_start, opened=True),
        Call(1, 0, "end_profiling", "s", begin=10, end=20),
    ]
    assert is_linearizable(calls, open_at_first=False) is expected


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 8)), max_size=12))
def test_overlap_is_counted_as_by_brute_force(spans):
    intervals = [(begin, begin + length) for begin, length in spans]
    expected = sum(
        any(a < d and c < b for other, (c, d) in enumerate(intervals) if other != one)
        for one, (a, b) in enumerate(intervals)
    )
    assert count_overlapping(intervals) == expected
    assert count_many_overlapping(np.array(intervals, np.int64).reshape(-1, 2)) == expected
