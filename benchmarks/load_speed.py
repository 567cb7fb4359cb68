"""A load with its checks on, against a bare thread loop and against MLPerf LoadGen.

    python benchmarks/load_speed.py [tiny] [conv] [minilm] [soak]

The load runs as a user's command does, so its supervisor shares the cores with it.
"""

import contextlib
import importlib.util
import queue
import statistics
import sys
import tempfile
import threading
import time

import numpy as np
from common import bare_session, builtin, header, minilm, row, run, scenario, with_interval

THREADS = 2
ROUNDS = 15


def on_threads(work):
    threads = [threading.Thread(target=work) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def bare_rate(session, feed, seconds):
    counts, began = [], time.monotonic()

    def loop():
        count, deadline = 0, began + seconds
        while time.monotonic() < deadline:
            session.run(None, feed)
            count += 1
        counts.append(count)

    on_threads(loop)
    return sum(counts) / (time.monotonic() - began)


def loadgen_rate(session, feed, samples):
    """LoadGen's Offline scenario, which checks no output, served by the same threads."""
    import mlperf_loadgen as loadgen

    waiting, seconds = queue.SimpleQueue(), []

    def serve():
        while (sample := waiting.get()) is not None:
            session.run(None, feed)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample, 0, 0)])

    def issue(queries):
        began = time.monotonic()
        for sample in [*(query.id for query in queries), *[None] * THREADS]:
            waiting.put(sample)
        on_threads(serve)
        seconds.append(len(queries) / (time.monotonic() - began))

    settings = loadgen.TestSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Offline, loadgen.TestMode.PerformanceOnly
    settings.min_duration_ms, settings.min_query_count = 0, samples
    system, library = (
        loadgen.ConstructSUT(issue, lambda: None),
        loadgen.ConstructQSL(1, 1, lambda s: None, lambda s: None),
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        loadgen.StartTest(system, library, settings)
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)
    return seconds[0]


def compare(name, model, source, dims, feed, seconds, target):
    session, ours, bare, loadgen = bare_session(source), [], [], []
    data = scenario(
        {"callers": {"threads": THREADS, "steps": ["run"]}}, model, session={"dims": dims}, load={"duration": seconds}
    )
    has_loadgen = importlib.util.find_spec("mlperf_loadgen") is not None
    for _ in range(ROUNDS):
        bare.append(bare_rate(session, feed, seconds))
        ours.append(run(data)["loads"][0]["throughput"])
        if has_loadgen:
            loadgen.append(loadgen_rate(session, feed, int(bare[-1] * seconds / 2)))
    detail = f"{statistics.mean(ours):,.0f} runs/s on {THREADS} threads"
    row(f"Load on {name}, over a bare loop", with_interval(np.divide(ours, bare)), target, detail)
    if has_loadgen:
        row(f"Load on {name}, over LoadGen", with_interval(np.divide(ours, loadgen)))


def tiny():
    compare("three nodes", "builtin:tiny", builtin("tiny"), {"batch": 1}, {"x": np.ones((1, 16), np.float32)}, 2, "0.8")


def conv():
    feed = {"x": np.random.default_rng(0).uniform(-1, 1, (1, 3, 12, 12)).astype(np.float32)}
    compare("a small conv model", "builtin:conv", builtin("conv"), {"batch": 1}, feed, 2, "0.9")


def on_minilm():
    tokens = {name: np.ones((1, 32), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
    compare("MiniLM", minilm(), minilm(), {"batch_size": 1, "sequence_length": 32}, tokens, 3, "0.97")


def soak():
    load = {"duration": "75s", "window": "1s"}
    report = run(scenario({"callers": {"threads": THREADS, "steps": ["run"]}}, "builtin:chain", load=load))
    (result,) = report["loads"]
    detail = f"{report['verdict']}: {result['runs_in_windows']:,} runs in {result['windows']} windows"
    row(
        "Soak: events checked",
        f"{result['events']:,}",
        "3,000,000",
        f"{detail}; memory {result['memory_growth_mb']:+.1f} MB",
    )


def load_speed():
    tiny()
    conv()
    on_minilm()


if __name__ == "__main__":
    parts = {"tiny": tiny, "conv": conv, "minilm": on_minilm, "soak": soak}
    header()
    for name in sys.argv[1:] or parts:
        parts[name]()
