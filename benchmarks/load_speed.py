"""A load with its checks on, against a bare thread loop and against MLPerf LoadGen."""

import contextlib
import queue
import statistics
import tempfile
import threading
import time

import numpy as np
from common import bare_session, builtin, header, minilm, row, run, scenario, with_interval

THREADS, ROUNDS = 2, 15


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
    for _ in range(ROUNDS):
        bare.append(bare_rate(session, feed, seconds))
        ours.append(run(data)["loads"][0]["throughput"])
        loadgen.append(loadgen_rate(session, feed, int(bare[-1] * seconds / 2)))
    detail = f"{statistics.mean(ours):,.0f} runs/s on {THREADS} threads"
    row(f"Load on {name}, over a bare loop", with_interval(np.divide(ours, bare)), target, detail)
    row(f"Load on {name}, over LoadGen", with_interval(np.divide(ours, loadgen)))


def load_speed():
    compare("three nodes", "builtin:tiny", builtin("tiny"), {"batch": 1}, {"x": np.ones((1, 16), np.float32)}, 2, "0.8")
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


if __name__ == "__main__":
    header()
    load_speed()
    soak()
