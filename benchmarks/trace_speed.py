"""Checking a long trace, against the standard library's parse of it."""

import subprocess
import sys
import tempfile

import numpy as np
from common import bare_session, builtin, header, row

EVENTS_PER_RUN = 502
# Each in a process of its own, so that its peak memory is its own.
MEASURE = """
import re, sys, time
{imports}
began = time.perf_counter()
{work}
print(time.perf_counter() - began, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""
CHECK = MEASURE.format(
    imports="from ortstress.checks.shapes import recorded_runs\nfrom ortstress.checks.trace_files import check_trace\n"
    "from ortstress.profiling.trace import read_trace",
    work="trace = read_trace(sys.argv[1]); list(check_trace(trace)); assert list(recorded_runs(trace))",
)
PARSE = MEASURE.format(imports="import json", work="json.load(open(sys.argv[1]))")


def write_trace(prefix, events):
    session = bare_session(builtin("chain"), prefix)
    for _ in range(events // EVENTS_PER_RUN + 1):
        session.run(None, {"x": np.ones((1, 16), np.float32)})
    return session.end_profiling()


def measure(code, path):
    return min(tuple(map(float, subprocess.check_output([sys.executable, "-c", code, path]).split())) for _ in range(2))


def trace_speed():
    with tempfile.TemporaryDirectory() as folder:
        long, short = write_trace(f"{folder}/long", 1_000_000), write_trace(f"{folder}/short", 100_000)
        (ours, megabytes), (theirs, their_megabytes) = measure(CHECK, long), measure(PARSE, long)
        row("Checking 1,000,000 events, time over json.load", f"{ours / theirs:.2f}", "at most 1", f"{ours:.1f} s")
        row("Its peak memory", f"{megabytes:.0f} MB", "under 200", f"json.load: {their_megabytes:,.0f} MB")
        row("Its time, over that for a tenth of the events", f"{ours / measure(CHECK, short)[0]:.1f}", "about 10")


if __name__ == "__main__":
    header()
    trace_speed()
