"""Controlled trials run in batches, on one core. Each must still be judged as if it had run alone."""

import dataclasses
import os

import psutil
from support.lab import PROFILED, kinds, scenario, schedule

from ortstress.model.trial import Thread


def with_runs(subject, count):
    (thread,) = subject.program().threads
    threads = (Thread(thread.name, thread.steps[:1] * count),)
    return dataclasses.replace(subject.program(), threads=threads, schedule=schedule([0]))


def run_all(lab, subject, trials):
    """The batches that they ran in."""
    batches = []
    while done := trials[sum(map(len, batches)) :]:
        batches.append(lab.runner.run_some(subject, done))
    return batches


def test_each_trial_of_a_batch_has_its_own_history_and_trace(lab):
    subject = lab.prepare(scenario(["run"], options=PROFILED))
    trials = [with_runs(subject, 1 + number % 3) for number in range(60)]
    batches = run_all(lab, subject, trials)
    outcomes = [outcome for batch in batches for outcome in batch]
    assert len(batches) < len(trials)
    assert [(outcome.trial, outcome.runs, outcome.symptoms) for outcome in outcomes] == [
        (trial, len(trial.steps), []) for trial in trials
    ]
    assert len({path for outcome in outcomes for path in outcome.traces}) == len(trials)


def test_a_hang_is_laid_to_the_trial_that_hung(lab, planted):
    subject = lab.prepare(scenario(["run"], **planted("Hang")))
    batches = run_all(lab, subject, [with_runs(subject, count) for count in (1, 2, 6, 1)])
    assert [kinds(outcome) for batch in batches for outcome in batch] == [[], [], ["hang"], []]


def test_after_a_wrong_answer_the_rest_run_in_a_new_process(lab, planted):
    subject = lab.prepare(scenario(["run"], **planted("Overwrites")))
    batches = run_all(lab, subject, [with_runs(subject, count) for count in (1, 6, 1, 1)])
    assert [kinds(outcome) for batch in batches for outcome in batch] == [[], ["wrong_output"], [], []]
    assert ["wrong_output"] in [kinds(batch[-1]) for batch in batches]


def test_free_threads_get_every_core_back_also_those_that_an_operator_started(new_lab, racy):
    lab, others = new_lab(), set(psutil.Process().children(recursive=True))
    subject = lab.prepare(scenario(["run"], ["run"], **racy.session("HelperThread")))
    lab.run(subject, schedule=schedule([0, 1]))
    # Another plan's kept session, with its thread, is created while the worker keeps to one core.
    other = lab.prepare(scenario(["run"], ["run"], **racy.session("HelperThread", nodes=200)))
    lab.run(other, schedule=schedule([0, 1]), sessions=(), threads=(Thread("idle", ()),) * 2)
    lab.run(other, schedule=schedule([0, 1]))
    lab.run(subject)
    processes = set(psutil.Process().children(recursive=True)) - others
    threads = [thread.id for process in processes for thread in process.threads()]
    assert len(threads) >= 4
    assert all(os.sched_getaffinity(thread) == os.sched_getaffinity(0) for thread in threads)
    assert {os.sched_getscheduler(thread) for thread in threads} == {os.sched_getscheduler(0)}


def test_histories_too_large_for_the_journal_end_the_batch_and_are_whole(lab):
    subject = lab.prepare(scenario(["run"]))
    trial = dataclasses.replace(with_runs(subject, 24), survey=True)
    batches = run_all(lab, subject, [trial] * 4)
    assert [len(outcome.history.calls) for batch in batches for outcome in batch] == [25] * 4
    assert len(batches) > 1
