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
PLAIN_SECONDS, PLAIN_THREADS = 60, 3


def plain_trial(prefix):
    """Callers loop until an end, at a random moment, has returned. True if one of them failed."""
    session, errors = bare_session(MODEL, prefix), []
    barrier, ended = threading.Barrier(PLAIN_THREADS + 1), threading.Event()

    def call():
        barrier.wait()
        while not ended.is_set():
            try:
                session.run(None, FEED)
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
    finds = [run(RACE, "--strategy=explore", f"--seed={seed}", "--set=search.stop_at=run_error") for seed in range(5)]
    controlled = statistics.mean(report["findings"][0]["first_seconds"] for report in finds)
    with tempfile.TemporaryDirectory() as folder:
        deadline, results = time.monotonic() + PLAIN_SECONDS, []
        while time.monotonic() < deadline:
            results.append(plain_trial(f"{folder}/trace"))
    hits = sum(results)
    ratio = f"{'over ' * (not hits)}{PLAIN_SECONDS / max(1, hits) / controlled:.0f}x"
    detail = f"{controlled:.3f} s; plain threads failed {hits} times in {len(results):,} trials and {PLAIN_SECONDS} s"
    row("First failure, sooner than plain threads", ratio, "200x", detail)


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
