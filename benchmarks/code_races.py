"""Time to the first failure, and the rate at which it replays, beside frontrun and plain threads.

The wrappers are the tests' racy ones, each with two threads of one call. Times start once each tool is imported,
and include the serial runs that tell what is right. Give names to run only those wrappers.
"""

import dataclasses
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import header, row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.code import calling, with_wrappers

WRAPPERS = [
    "Buffer",
    "Counter",
    "Cache",
    "Pool",
    "Batcher",
    "WarmUp",
    "Turns",
    "Offloaded",
    "TwoLocks",
    "Unloading",
    "LongRequest",
]
ARGUMENTS = (1, 2)
# For each tool and wrapper.
SEARCH_SECONDS = 3.0
REPLAYS = 20
# Plain threads are hung once a call has taken this long.
HANG_SECONDS = 0.25
# So that plain threads and frontrun, which wait in real time, are not held up by the batcher's window.
REAL_WAITS = {"timeout=30": "timeout=0.002", "time.sleep(5)": "time.sleep(0.001)"}


def with_ortstress(lab, folder, name):
    from ortstress.search.hunt import Hunter

    hunter, began = Hunter(lab.runner, lambda symptom: True), time.monotonic()
    subject = lab.prepare(calling(folder / "racy.py", name))
    found = hunter.search([subject], "auto", SEARCH_SECONDS).outcome
    if found is None:
        return None
    seconds = time.monotonic() - began
    return seconds, hunter.repeat(subject, dataclasses.replace(found.trial, survey=False), REPLAYS, 60).rate.hits


def serial_answers(make):
    answers = []
    for order in (ARGUMENTS, ARGUMENTS[::-1]):
        service = make()
        answers.append({value: repr(service.predict(value)) for value in order})
    return answers


def with_plain_threads(racy, name):
    def fails():
        # The module's locks stay held after a deadlock.
        racy.MODEL_LOCK, racy.STATISTICS_LOCK = threading.Lock(), threading.Lock()
        service, answers, barrier = make(), {}, threading.Barrier(len(ARGUMENTS))

        def call(value):
            barrier.wait()
            answers[value] = repr(service.predict(value))

        threads = [threading.Thread(target=call, args=(value,), daemon=True) for value in ARGUMENTS]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(HANG_SECONDS)
        return answers not in right

    make, began = getattr(racy, name), time.monotonic()
    right = serial_answers(make)
    while time.monotonic() < began + SEARCH_SECONDS:
        if fails():
            return time.monotonic() - began, sum(fails() for _ in range(REPLAYS))
    return None


def with_frontrun(racy, name):
    """With the strategy that the command line names. It is timed without its replays."""
    import frontrun

    def setup():
        racy.MODEL_LOCK, racy.STATISTICS_LOCK = threading.Lock(), threading.Lock()
        service = make()
        service.given = [None] * len(ARGUMENTS)
        return service

    def worker(place):
        def call(service):
            service.given[place] = repr(service.predict(ARGUMENTS[place]))

        return call

    def explore(replays):
        workers = [worker(place) for place in range(len(ARGUMENTS))]
        settings = {"strategy": sys.argv[3], "reproduce_on_failure": replays, "total_timeout": SEARCH_SECONDS}
        if sys.argv[3] == "random":
            settings["seed"] = 1
        return frontrun.explore(
            setup, workers, lambda s: dict(zip(ARGUMENTS, s.given, strict=True)) in right, **settings
        )

    make, began = getattr(racy, name), time.monotonic()
    right = serial_answers(make)
    try:
        if explore(0).property_holds:
            return None
    except Exception:  # it passes on what a worker raised, with no schedule to replay
        return time.monotonic() - began, 0
    seconds = time.monotonic() - began
    print(json.dumps([seconds, 0]), flush=True)  # stands if its replays never end
    return seconds, explore(REPLAYS).reproduction_successes


def in_own_process(folder, tool, name, *more):
    """Both leave threads behind, and frontrun patches `threading`."""
    command = [sys.executable, os.path.abspath(__file__), f"--{tool}", name, *more]
    if tool == "frontrun":
        command.insert(0, str(Path(sys.executable).with_name("frontrun")))
    try:
        text = subprocess.run(command, cwd=folder, capture_output=True, timeout=4 * SEARCH_SECONDS).stdout
    except subprocess.TimeoutExpired as late:
        text = late.stdout or b"null"
    return json.loads(text.splitlines()[-1])


def cell(result):
    return "not found" if result is None else f"{1000 * result[0]:.0f} ms, replays {result[1]} of {REPLAYS}"


def main():
    from support.lab import Lab

    header()
    with tempfile.TemporaryDirectory() as scratch:
        folder = with_wrappers(Path(scratch))
        source = (folder / "racy.py").read_text()
        for long, short in REAL_WAITS.items():
            source = source.replace(long, short)
        (folder / "racy.py").write_text(source)
        lab = Lab(sys.executable, folder)
        with lab.runner:
            lab.prepare(calling(folder / "correct.py", "Buffer"))  # starts the worker
            for name in sys.argv[1:] or WRAPPERS:
                ours, plain = with_ortstress(lab, folder, name), in_own_process(folder, "plain", name)
                theirs = [in_own_process(folder, "frontrun", name, each) for each in ("dpor", "random")]
                detail = f"frontrun dpor: {cell(theirs[0])}; random: {cell(theirs[1])}; plain threads: {cell(plain)}"
                row(name, cell(ours), "no worse than either", detail)


if __name__ == "__main__":
    if sys.argv[1:2] in (["--plain"], ["--frontrun"]):
        sys.path.insert(0, os.getcwd())
        tool = with_plain_threads if sys.argv[1] == "--plain" else with_frontrun
        print(json.dumps(tool(importlib.import_module("racy"), sys.argv[2])), flush=True)
        os._exit(0)
    main()
