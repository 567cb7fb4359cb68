"""Time to the first failure, and the rate at which it replays, beside frontrun and plain threads.

The wrappers are the tests' racy ones, each with two threads of one call. Every search has a new process. Its time
starts once the tool and ORT are imported, and includes the wrappers' import and the serial runs that tell what is
right. Give names to run only those wrappers.
"""

import concurrent.futures.thread  # noqa: F401 (a worker of ortstress has it imported before its time starts)
import importlib
import json
import os
import statistics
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
SEARCHES = 5
REPLAYS = 20
# Plain threads are hung once a call has taken this long.
HANG_SECONDS = 0.25
# So that plain threads and frontrun, which wait in real time, are not held up by the batcher's window.
REAL_WAITS = {"timeout=30": "timeout=0.002", "time.sleep(5)": "time.sleep(0.001)"}


def report(**figures):
    """At once, since a tool's replays may never end."""
    print(json.dumps(figures), flush=True)


def with_ortstress(name, replays):
    from ortstress.engine.prepare import Preparer
    from ortstress.engine.runner import Runner
    from ortstress.model.plan import ProcessPlan
    from ortstress.scenario.sources import tree_of, variants_of
    from ortstress.search.hunt import Reproducer

    (variant,) = variants_of(tree_of(calling(Path.cwd() / "racy.py", name), name), Path(name), [])
    with Runner(sys.executable, Path(tempfile.mkdtemp(dir=Path.cwd()))) as runner:
        runner.worker_for(ProcessPlan())
        reproducer, began = Reproducer(runner, lambda symptom: True), time.monotonic()
        subject = Preparer(runner, print).prepare(variant)
        found = reproducer.search([subject], "auto", SEARCH_SECONDS).outcome
        if found is not None:
            failed_at = max(call.end for call in found.history.calls) / 1e9
            report(seconds=failed_at - began, confirmed=time.monotonic() - began)
            if replays:
                report(hits=reproducer.repeat(subject, found.trial.without_survey(), replays, 60).rate.hits)


def serial_answers(make):
    answers = []
    for order in (ARGUMENTS, ARGUMENTS[::-1]):
        service = make()
        answers.append({value: repr(service.predict(value)) for value in order})
    return answers


def with_plain_threads(name, replays):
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

    began, racy = time.monotonic(), importlib.import_module("racy")
    make = getattr(racy, name)
    right = serial_answers(make)
    while time.monotonic() < began + SEARCH_SECONDS:
        if fails():
            report(seconds=time.monotonic() - began)
            report(hits=sum(fails() for _ in range(replays)))
            return


def with_frontrun(name, replays, **strategy):
    """It is timed without its replays."""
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
        settings = {"reproduce_on_failure": replays, "total_timeout": SEARCH_SECONDS, **strategy}
        return frontrun.explore(
            setup, workers, lambda s: dict(zip(ARGUMENTS, s.given, strict=True)) in right, **settings
        )

    began, racy = time.monotonic(), importlib.import_module("racy")
    make = getattr(racy, name)
    right = serial_answers(make)
    try:
        if explore(0).property_holds:
            return
    except Exception:  # it passes on what a worker raised, with no schedule to replay
        replays = 0
    report(seconds=time.monotonic() - began)
    if replays:
        report(hits=explore(replays).reproduction_successes)


TOOLS = {
    "ortstress": with_ortstress,
    "frontrun dpor": lambda name, replays: with_frontrun(name, replays, strategy="dpor"),
    "frontrun random": lambda name, replays: with_frontrun(name, replays, strategy="random", seed=1),
    "plain threads": with_plain_threads,
}


def in_own_process(folder, tool, name, replays):
    """They leave threads behind, and frontrun patches `threading`. Empty if the search found nothing."""
    command = [sys.executable, os.path.abspath(__file__), "--search", tool, name, str(replays)]
    if tool.startswith("frontrun"):
        command.insert(0, str(Path(sys.executable).with_name("frontrun")))
    try:
        text = subprocess.run(command, cwd=folder, capture_output=True, timeout=4 * SEARCH_SECONDS).stdout
    except subprocess.TimeoutExpired as late:
        text = late.stdout or b""
    return {key: value for line in text.splitlines() for key, value in json.loads(line).items()}


def cell(searches):
    """Medians, in which a search that found nothing counts as the slowest."""
    found = [search for search in searches if search]
    if 2 * len(found) <= len(searches):
        return f"found in {len(found)} of {len(searches)}"

    def median(key):
        return f"{1000 * statistics.median(search.get(key, float('inf')) for search in searches):.0f} ms"

    confirmed = f" (confirmed at {median('confirmed')})" if "confirmed" in found[0] else ""
    return f"{median('seconds')}{confirmed}, replays {found[0].get('hits', 0)} of {REPLAYS}"


def main():
    header()
    with tempfile.TemporaryDirectory() as scratch:
        folder = with_wrappers(Path(scratch))
        source = (folder / "racy.py").read_text()
        for long, short in REAL_WAITS.items():
            source = source.replace(long, short)
        (folder / "racy.py").write_text(source)
        for name in sys.argv[1:] or WRAPPERS:
            searches = {tool: [] for tool in TOOLS}
            for _ in range(SEARCHES):
                for tool, earlier in searches.items():
                    earlier.append(in_own_process(folder, tool, name, 0 if any(earlier) else REPLAYS))
            ours = cell(searches.pop("ortstress"))
            row(name, ours, "no worse than any", "; ".join(f"{tool}: {cell(own)}" for tool, own in searches.items()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--search"]:
        sys.path.insert(0, os.getcwd())
        sys.dont_write_bytecode = True  # or only the first search would compile the wrappers
        TOOLS[sys.argv[2]](sys.argv[3], int(sys.argv[4]))
        os._exit(0)
    main()
