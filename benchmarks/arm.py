"""Faults in an aarch64 worker under qemu: when each is found, how it replays, and whether its correct twin passes.

Usage: python benchmarks/arm.py DIR [NAME...], where tests/support/arm.sh has built DIR.
"""

import sys
import tempfile
from pathlib import Path

from labs import cells, known_faults, table
from support.code import calling, with_wrappers, written
from support.lab import Lab, scenario
from support.racy import RACES, RacyLibrary

from ortstress.search.hunt import Reproducer

MOST_TRIALS, REPLAYS = 50, 20
KNOWN = ["end-inside-run", "lost-updates"]
SERVICES = """
    import asyncio, threading
    import numpy as np, onnxruntime as ort

    class SharedBuffer:
        def __init__(self):
            self.session, self.buffer = ort.InferenceSession("double.onnx"), np.zeros(4, "f")

        def filled(self, value):
            self.buffer[:] = value
            return self.buffer

        def predict(self, value):
            return self.session.run(None, {"x": self.filled(value)})[0]

    class BufferAcrossAwait(SharedBuffer):
        def __init__(self):
            super().__init__()
            self.loop = asyncio.new_event_loop()
            threading.Thread(target=self.loop.run_forever, daemon=True).start()

        async def handle(self, value):
            return (await asyncio.to_thread(self.session.run, None, {"x": self.filled(value)}))[0]

        def predict(self, value):
            return asyncio.run_coroutine_threadsafe(self.handle(value), self.loop).result()

    class OwnBuffer:
        def filled(self, value):
            return np.full(4, value, "f")

    class SharedBufferTwin(OwnBuffer, SharedBuffer): pass
    class BufferAcrossAwaitTwin(OwnBuffer, BufferAcrossAwait): pass
"""


def faults(arm, folder):
    """Each one's name and kinds, and the arguments that prepare it and its twin."""
    for name in KNOWN:
        data, kinds, _ = known_faults()[name]
        yield name, kinds, [data], [data, *data["x-fault"]["clean"]["set"]]
    library = RacyLibrary(folder, compiler=arm / "c++")
    for op in RACES:
        yield op, None, *([scenario(["run"], ["run"], **library.session(op, fixed))] for fixed in (False, True))
    services = written(with_wrappers(folder), SERVICES)
    for name in ("SharedBuffer", "BufferAcrossAwait"):
        yield name, None, [calling(services, name)], [calling(services, f"{name}Twin")]


def measure(lab, kinds, faulty, twin):
    reproducer = Reproducer(lab.runner, lambda symptom: kinds is None or symptom.kind in kinds)
    subject = lab.prepare(*faulty)
    catch = reproducer.search([subject], "auto", float("inf"), trials=MOST_TRIALS)
    found = [f"NOT IN {catch.rate.tries}", ""]
    if catch.outcome:
        trial = catch.outcome.trial.without_survey()
        found = [catch.rate.tries, reproducer.repeat(subject, trial, REPLAYS, float("inf")).rate]
    clean = reproducer.search([lab.prepare(*twin)], "auto", float("inf"), trials=MOST_TRIALS)
    return *found, f"{'FAILS' if clean.outcome else 'clean'} in {clean.rate.tries} trials"


def main(arm, names):
    table("Fault", "Found at trial", "Replays", "Correct twin")
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(str(arm / "python"), Path(folder))
        with lab.runner:
            for name, *fault in faults(arm, Path(folder)):
                if name in names or not names:
                    cells(name, *measure(lab, *fault))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
