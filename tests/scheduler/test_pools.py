"""ORT's own threads under the schedule."""

import dataclasses
import os
import random

import pytest
from support.lab import ROOT, kinds, replays, scenario, schedule
from support.pools import POOLED, random_schedules, switches_of

from ortstress.scenario.tree import read_tree


def known(name):
    return read_tree(ROOT / "scenarios" / "known" / f"{name}.yaml").plain()


@pytest.fixture
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("version", [None, pytest.param("1.22.1", marks=pytest.mark.releases)])
def test_on_one_core_lost_updates_are_found_within_fifty_trials_and_replay(one_core, new_lab, release, version):
    lab = new_lab(release(version)) if version else new_lab()
    found = lab.hunt(lab.prepare(known("lost-updates")), "wrong_output", trials=50)
    assert (found.trial.target.memory, found.trial.target.op_type) == ("shard", "ScatterND")
    assert replays(lab, found, 5) == 5


def test_on_one_core_the_pools_profiler_is_caught_flipping(one_core, new_lab):
    lab = new_lab()
    assert replays(lab, lab.hunt(lab.prepare(known("pool-profiler-flips")), trials=200), 5) == 5


def test_neighbouring_slices_of_one_output_are_no_lead(lab):
    data = scenario(["run"], model="builtin:matmul", dims={"batch": 256}, options={"intra_op_num_threads": 4})
    outcomes = []
    lab.hunt(lab.prepare(data), strategy="audit", on_outcome=outcomes.append)
    (audit,) = outcomes
    assert audit.trial.audit.shards and audit.history.started
    assert not any(call.accesses for call in audit.history.calls)


@pytest.mark.parametrize("name", POOLED)
def test_correct_models_pass_and_a_schedule_gives_the_same_switches_again(lab, tmp_path, name):
    subject = lab.prepare(POOLED[name](tmp_path, 4))
    trials = random_schedules(lab.runner, subject, random.Random(0), 8)
    first, second = ([lab.runner.run(subject, trial) for trial in trials] for _ in range(2))
    assert not any(outcome.symptoms for outcome in first + second)
    assert any(outcome.history.started for outcome in first)
    assert [switches_of(outcome) for outcome in first] == [switches_of(outcome) for outcome in second]


def test_a_pool_that_a_step_creates_and_destroys_is_controlled(lab):
    steps = ["create_session", "run", "drop_session"]
    subject = lab.prepare(scenario(steps, model="builtin:matmul", options={"intra_op_num_threads": 3}))
    history = lab.run(subject, schedule=schedule([0])).history
    # The first session's two threads and the second's, each of which had to run for its pool to end.
    assert [bool(thread.end) for thread in history.started] == [True] * 4
    assert not history.control_losses


def test_a_traces_times_stay_true_under_a_controlled_pool(lab):
    options = {"intra_op_num_threads": 2, "enable_profiling": True}
    subject = lab.prepare(scenario(["run"], ["run"], model="builtin:matmul", dims={"batch": 128}, options=options))
    outcomes = [lab.runner.run(subject, trial) for trial in random_schedules(lab.runner, subject, random.Random(0), 6)]
    assert all(outcome.traces and not kinds(outcome) and not outcome.gave_up for outcome in outcomes)


@pytest.mark.releases
def test_a_deadlock_of_a_pool_and_the_gil_names_both_sides(new_lab, release):
    lab = new_lab(release("1.29.0"))
    subject = lab.prepare(known("session-dropped-in-flight"))
    (symptom,) = lab.runner.run(subject, dataclasses.replace(subject.program(), schedule=schedule([0]))).symptoms
    assert "to end" in symptom.message and "for the GIL, which caller holds" in symptom.message


def test_a_session_that_ort_destroys_on_the_main_thread_ends_its_pool(lab):
    subject = lab.prepare(known("session-dropped-in-flight"))
    assert kinds(lab.run(subject, schedule=schedule([0]))) == []
