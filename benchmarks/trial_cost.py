"""What a controlled trial and a watched Run cost, over the ORT work in them."""

import dataclasses
import statistics
import threading
import time
from unittest import mock

import psutil
from common import bare_session, header, minilm, ort, row, with_interval
from labs import new_lab
from support.lab import scenario, schedule
from support.racy import RacyLibrary

from ortstress.model.audit import Audit
from ortstress.model.trial import Schedule, Thread
from ortstress.search.portfolio import Portfolio, make_searchers
from ortstress.search.priorities import search_priorities
from ortstress.search.strategies import STRATEGIES
from ortstress.workers.reference import References

ROUNDS = 8
# A survey, the trials that follow from it, and the last of those in a new process.
PCT_ROUND = 41
EXPLORED = 300
SENTENCES = {"batch_size": 1, "sequence_length": 128}
TWO_RUNS = ["run"], ["run"]


def seconds_each(work, times):
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def cpu_seconds_each(work, times):
    """With that of the workers, so that a busy machine changes it little."""

    def so_far():
        return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])

    began = so_far()
    for _ in range(times):
        work()
    return (so_far() - began) / times


def ratios(measured, baseline, times):
    measured(), baseline()
    return [seconds_each(measured, times) / seconds_each(baseline, times) for _ in range(ROUNDS)]


def deep_model(lab, folder):
    keys = RacyLibrary(folder).session("ScratchMember", fixed=True)
    subject = lab.prepare(scenario(*TWO_RUNS, **keys))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(keys["custom_ops"][0])

    def create():
        ort.InferenceSession(keys["model"], options)

    # Without the other half of `random`, which single-steps to find its places.
    with mock.patch.dict(STRATEGIES, random=dataclasses.replace(STRATEGIES["random"], search=search_priorities)):
        outcomes = Portfolio(make_searchers([subject], "random", 1, None)).outcomes(lab.runner.run_some)
    # Past the first forked trial, which starts the template.
    for _ in range(PCT_ROUND):
        next(outcomes)
    kept = ratios(lambda: [next(outcomes) for _ in range(PCT_ROUND)], lambda: [create() for _ in range(PCT_ROUND)], 3)
    row("A controlled trial of 300 nodes, over one session's creation", with_interval(kept), "at most 0.25", "PCT")
    explored = Portfolio(make_searchers([subject], "explore", 1, None)).outcomes(lab.runner.run_some)
    # Past the audit, which is made once.
    for _ in range(EXPLORED):
        next(explored)
    rates = [cpu_seconds_each(create, 30) / cpu_seconds_each(lambda: next(explored), EXPLORED) for _ in range(ROUNDS)]
    row("Trials of `explore` on 300 nodes, in the time of one creation", with_interval(rates), "at least 4", "CPU time")
    forked = dataclasses.replace(subject.program(), schedule=schedule([0, 1]), from_template=True)
    cold = ratios(lambda: lab.runner.run(subject, forked), create, 15)
    row("The same from a template, as the first runs of a process", with_interval(cold), "", "")


def pooled_trial(lab):
    subject = lab.prepare(scenario(*TWO_RUNS, model=minilm(), dims=SENTENCES, options={"intra_op_num_threads": 2}))
    session, feed = bare_session(minilm()), References(subject.plan.sessions["main"]).feeds[0]
    outcomes = Portfolio(make_searchers([subject], "random", 1, None)).outcomes(
        lambda subject, trials: [lab.runner.run(subject, trials[0])]
    )
    costs = ratios(lambda: next(outcomes), lambda: [session.run(None, feed) for _ in range(2)], 5)
    row("A controlled trial of MiniLM with a pool of 2, over its runs", with_interval(costs), "at most 3", "128 tokens")


def peak_memory(lab, subject, trial):
    """The most that the trial's process had resident."""
    template, peak, is_over = psutil.Process(lab.runner.worker_of(subject, trial).pid), [0], threading.Event()

    def watch():
        while not is_over.wait(0.002):
            for child in template.children():
                try:
                    peak.append(child.memory_info().rss)
                except psutil.Error:
                    continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    lab.runner.run(subject, trial)
    is_over.set()
    watcher.join()
    return max(peak)


def watched_run(lab):
    subject = lab.prepare(scenario(*TWO_RUNS, model=minilm(), dims=SENTENCES))
    program = subject.program()
    threads = (Thread("caller", program.threads[0].steps),) * 3
    plain = dataclasses.replace(program, threads=threads, schedule=Schedule((0, 1, 2)), from_template=True)
    watched = dataclasses.replace(plain, audit=Audit())
    # First, while the template holds no session for the audit's process to inherit.
    watched_memory = peak_memory(lab, subject, watched)
    plain_memory = peak_memory(lab, subject, plain)
    session, feed = bare_session(minilm()), References(subject.plan.sessions["main"]).feeds[0]
    session.run(None, feed)
    costs = []
    for _ in range(ROUNDS):
        calls = lab.runner.run(subject, watched).history.calls[:3]
        watched_seconds = statistics.mean(call.end - call.begin for call in calls) / 1e9
        costs.append(watched_seconds / seconds_each(lambda: session.run(None, feed), 5))
    row("A watched Run of MiniLM, over a plain one", with_interval(costs), "at most 3", "128 tokens")
    detail = f"{watched_memory / 1e6:.0f} MB, its session's creation included"
    row("Its process's peak memory, over a plain trial's", f"{watched_memory / plain_memory:.2f}", "at most 2", detail)


def trial_cost():
    for measure in (watched_run, pooled_trial):
        with new_lab() as (lab, _):
            measure(lab)
    with new_lab() as (lab, folder):
        deep_model(lab, folder)


if __name__ == "__main__":
    header()
    trial_cost()
