"""Controlled search against plain threads, and against the bare cost of a trial's ORT calls."""

import os
import random
import statistics
import tempfile
import threading
import time

import numpy as np
from common import PROFILED, bare_session, builtin, header, row, run, scenario, with_interval

MODEL, FEED = builtin("mlp"), {"x": np.ones((16, 16), np.float32)}
ACTORS = {"caller": {"steps": ["run"]}, "profiler": {"steps": ["end_profiling"]}}
RACE = scenario(ACTORS, options=PROFILED, session={"dims": {"batch": 16}})
SHAPES = {"mlp": (16, 16), "conv": (16, 3, 12, 12)}
ROUNDS, PLAIN_SECONDS, PLAIN_THREADS = 10, 50, 3


def plain_trial(model, feed, prefix):
    """Callers loop until an end, at a random moment, has returned. True if one of them failed."""
    session, errors = bare_session(model, prefix), []
    barrier, ended = threading.Barrier(PLAIN_THREADS + 1), threading.Event()

    def call():
        barrier.wait()
        while not ended.is_set():
            try:
                session.run(None, feed)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=call) for _ in range(PLAIN_THREADS)]
    for thread in threads:
        thread.start()
    barrier.wait()
    time.sleep(random.uniform(0, 0.0003))
    path = session.end_profiling()
    ended.set()
    for thread in threads:
        thread.join()
    os.unlink(path)
    return bool(errors)


def first_failure():
    for name in SHAPES:
        first_failure_on(name)


def plain_results(name):
    model, feed = builtin(name), {"x": np.ones(SHAPES[name], np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        deadline = time.monotonic() + PLAIN_SECONDS
        while time.monotonic() < deadline:
            yield plain_trial(model, feed, f"{folder}/trace")


def first_failure_on(name):
    """The two take turns, so that they meet the same noise."""
    race, times, results = scenario(ACTORS, f"builtin:{name}", PROFILED, {"dims": {"batch": 16}}), [], []
    for seed in range(ROUNDS):
        times.append(run(race, f"--seed={seed}", "--set=search.stop_at=run_error")["findings"][0]["first_seconds"])
        results += plain_results(name)
    hits, seconds = sum(results), ROUNDS * PLAIN_SECONDS
    ratio = f"{'over ' * (not hits)}{seconds / max(1, hits) / statistics.mean(times):.0f}x"
    detail = (
        f"{with_interval(times, 3)} s; plain threads failed {hits} times in {len(results):,} trials and {seconds} s"
    )
    row(f"First failure on {name}, sooner than plain threads", ratio, "200x", detail)


def trial_rate(jobs):
    report = run(RACE, "--strategy=explore", f"-j{jobs}", "--set=search.trials=2500", "--budget=5m")
    return report["trials"] / report["search_seconds"]


def bare_rate():
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        for _ in range(1500):
            session = bare_session(MODEL, f"{folder}/trace")
            session.run(None, FEED)
            os.unlink(session.end_profiling())
        return 1500 / (time.monotonic() - began)


def throughput():
    one, two, bare = zip(*[(trial_rate(1), trial_rate(2), bare_rate()) for _ in range(8)], strict=True)
    rate = f"{statistics.mean(one):.0f} trials/s"
    row("Controlled trials, over a bare loop of their ORT calls", with_interval(np.divide(one, bare)), "", rate)
    row(
        "Controlled trials, -j 2 over -j 1",
        with_interval(np.divide(two, one)),
        "1.6",
        f"{statistics.mean(two):.0f} trials/s",
    )


if __name__ == "__main__":
    header()
    first_failure()
    throughput()
