"""`ortstress exec`: what a trial costs, how soon it finds races in each language, and how they replay.

Usage: python benchmarks/native.py [speed] [cpp] [rust] [node] [java] [go]

`rust` needs rustc. `node` needs onnxruntime-node on NODE_PATH, `java` ORT's Java binding on CLASSPATH, and `go` cgo.
"""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import header, minilm, row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.native import build_programs, compile_with_ort, prepared

from ortstress.engine.command.prepare import UNPREEMPTED
from ortstress.search.hunt import Reproducer
from ortstress.search.portfolio import Portfolio, make_searchers

PROGRAMS = Path(__file__).with_name("programs")
RACES = ["late_read", "swap", "double_load", "lost_count", "lock_order", "gives_up", "cleared", "async_input"]
ROUNDS = 21


def tested(folder, *words):
    return prepared(folder, Path(tempfile.mkdtemp(dir=folder)), *map(str, words))


def seconds_for(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def speed(folder):
    """Plain runs and trials take turns. A trial's time includes choosing and checking it."""
    with tested(folder, "./programs", "late_read", "fixed") as program:
        processes, plan = program.runner.processes, program.subject.plan.command
        trials = Portfolio(make_searchers([program.subject], None, 1, None)).outcomes(program.runner.run_some)
        rounds = [
            (processes.run_plainly(plan, 60).seconds, seconds_for(lambda: [next(trials) for _ in range(50)]) / 50)
            for _ in range(ROUNDS)
        ]
    plain, trial = (statistics.median(each) for each in zip(*rounds, strict=True))
    row("Trials in the time of a plain run", f"{plain / trial:.1f}", "5", f"{1e3 * plain:.1f} and {1e3 * trial:.1f} ms")
    compile_with_ort(folder, "timed_runs", PROGRAMS / "timed_runs.cc")
    with tested(folder, "./timed_runs", minilm()) as program:
        (folder / "times").unlink()
        for _ in range(ROUNDS):
            program.runner.processes.run_plainly(program.subject.plan.command, 60)
            program.runner.run(program.subject, UNPREEMPTED)
    times = [int(line) for line in (folder / "times").read_text().split()]
    added = statistics.median(watched / plain - 1 for plain, watched in zip(times[::2], times[1::2], strict=True))
    row("Added to a Run of MiniLM", f"{added:+.1%}", "5%", f"of {statistics.median(times[::2]) / 1e6:.1f} ms")


def race(folder, name, racy, fixed, replays=100, twin_trials=300):
    with tested(folder, *racy) as program:
        outcomes = program.search(50)
        found = "not found"
        if outcomes[-1].symptoms:
            key, trial = outcomes[-1].symptoms[0].key, dataclasses.replace(outcomes[-1].trial, from_template=False)
            reproducer = Reproducer(program.runner, lambda symptom: symptom.key == key)
            rate = reproducer.repeat(program.subject, trial, replays, float("inf")).rate
            found = f"{key[0]} at trial {len(outcomes)}, {rate} replays"
    with tested(folder, *fixed) as program:
        outcomes = program.search(twin_trials)
    lost = sum(each.history.control_losses > 0 for each in outcomes)
    row(
        name, found, "50", f"twin: {len(outcomes[-1].symptoms)} findings in {len(outcomes)} trials, {lost} lost control"
    )


def with_and_without_pool(folder, name, racy, fixed):
    for pool in ("2", "1"):
        os.environ["POOL"] = pool
        race(folder, f"{name}, intra-op {pool}", racy, fixed)


def cpp(folder):
    for name in RACES:
        with_and_without_pool(folder, f"C++ {name}", ["./programs", name], ["./programs", name, "fixed"])


def rust(folder):
    subprocess.run(["rustc", "-O", "--edition=2024", PROGRAMS / "two_locks.rs"], cwd=folder, check=True)
    for name, twin in (("call", "fixed"), ("bare", "sleepy")):
        with_and_without_pool(folder, f"Rust {name}", ["./two_locks", name], ["./two_locks", twin])


def node(folder):
    words = ["node", PROGRAMS / "shared_scratch.js"]
    race(folder, "Node", [*words, "shared"], [*words, "own"], 20, 30)


def java(folder):
    subprocess.run(["javac", "-d", folder, PROGRAMS / "CloseEarly.java"], check=True)
    # The binding unpacks its libraries on each run, and a trial that is ended leaves them behind.
    words = ["java", f"-Djava.io.tmpdir={folder}", "-cp", f"{folder}:{os.environ['CLASSPATH']}", "CloseEarly"]
    race(folder, "JVM", [*words, "racy"], [*words, "fixed"], 20, 30)


def go(folder):
    subprocess.run(["go", "build", PROGRAMS / "closes_early.go"], cwd=folder, check=True)
    race(folder, "Go", ["./closes_early", "racy"], ["./closes_early", "fixed"], 20, 30)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (speed, cpp, rust, node, java, go)}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    header()
    with tempfile.TemporaryDirectory() as scratch:
        home = build_programs(Path(scratch))
        os.environ["ORT_DYLIB_PATH"] = str(home / "libonnxruntime.so.1")
        for part in sys.argv[1:] or ["speed", "cpp"]:
            parts[part](home)
