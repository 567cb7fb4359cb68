"""Repeats one small program with plain threads until it fails. Usage: python repro.py [SECONDS]

It needs onnxruntime and numpy only. ISSUE.md gives its measured hit rate.
It exits with 0 if nothing failed, and with 3 if it cannot run here. Anything else is a fault.
"""

import faulthandler
import glob
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time

SEEN_ON = '1.32.0'
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import numpy as np
    import onnxruntime as ort
except ImportError as error:
    print(f"{error}. Install it with: pip install onnxruntime=={SEEN_ON}")
    sys.exit(3)

EXPECTED = 'run_error: run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false.'
SESSIONS = {
    'main': {'folder': 'session-0', 'model': 'session-0/model.onnx', 'inputs': ['x'], 'provider': ('CPUExecutionProvider', {}), 'options': {'enable_profiling': True, 'intra_op_num_threads': 1}, 'config': {}, 'custom_ops': [], 'guard': 'none'},
}
# Each step: kind, session, which input, settings.
THREADS = [
    [('run', 'main', 0, {})],
    [('end_profiling', 'main', 0, {})],
    [('run', 'main', 0, {})],
    [('run', 'main', 0, {})],
]
HANG_SECONDS = 5
HERE = os.path.dirname(os.path.abspath(__file__))


def fail(why, kind="run_error"):
    print(f"FAILED with {kind} in try {tries} on ORT {ort.__version__}: {why}", flush=True)
    os._exit(1)


def cannot_run(error_type, error, traceback):
    sys.__excepthook__(error_type, error, traceback)
    os._exit(3)


def arrays(name, pattern):
    paths = glob.glob(os.path.join(glob.escape(HERE), SESSIONS[name]["folder"], pattern))
    files = [np.load(path) for path in sorted(paths, key=lambda path: (len(path), path))]
    return [[file[f"arr_{index}"] for index in range(len(file.files))] for file in files]


sys.excepthook = cannot_run
threading.excepthook = lambda thread: cannot_run(*thread[:3])
INPUTS = {name: arrays(name, "inputs-*.npz") for name in SESSIONS}


def check(name, number, outputs):
    """This fault is not in the answers."""


def load(name, prefix=None):
    spec, options = SESSIONS[name], ort.SessionOptions()
    for key, value in spec["options"].items():
        setattr(options, key, getattr(type(getattr(options, key)), str(value), value))
    options.enable_profiling |= prefix is not None
    shared = "shared" if "profile_file_prefix" in spec["options"] else None
    options.profile_file_prefix = os.path.join(traces, prefix or shared or f"own{random.getrandbits(40)}")
    for key, value in spec["config"].items():
        options.add_session_config_entry(key, value)
    for library in spec["custom_ops"]:
        options.register_custom_ops_library(os.path.join(HERE, library))
    model = os.path.join(HERE, spec["model"])
    session = ort.InferenceSession(model, options, [spec["provider"]], enable_fallback=False)
    session.disable_fallback()
    return session


def perform(kind, name, number, settings):
    session = live.get(name) or live.setdefault(name, load(name))
    feed = {
        key: array.astype(object) if array.dtype.kind == "U" else array.copy()
        for key, array in zip(SESSIONS[name]["inputs"], INPUTS[name][number])
    }
    options = None
    if kind == 'end_profiling':
        written.append(session.end_profiling())
    elif kind == 'run':
        check(name, number, session.run(None, feed, options))


def actor(steps):
    only_calls = all(step[0] in ['run'] for step in steps)
    if tries % 2 and sys.platform == "linux":
        # On one core, a thread that wakes preempts a low-priority caller at an arbitrary instruction.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.nice(10 * only_calls)
    barrier.wait()
    if not only_calls:
        time.sleep(random.random() * 0.0006)
    while True:
        for step in steps:
            try:
                perform(*step)
            except Exception as error:
                if not isinstance(error, RuntimeError) and not type(error).__module__.startswith("onnxruntime"):
                    raise  # the script's own, and no fault of ORT
                if "terminate flag" not in str(error):
                    fail(error)
        # Callers go on until every thread has been through its steps once.
        finished.add(threading.get_ident())
        if not only_calls or len(finished) == len(threads):
            return


faulthandler.enable()
deadline = time.monotonic() + float(sys.argv[1] if len(sys.argv) > 1 else 300)
tries, sizes = 0, []
while not tries or time.monotonic() < deadline:
    tries += 1
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)  # a hang
    with tempfile.TemporaryDirectory() as traces:
        written, pending, in_flight, finished = [], [], {}, set()
        live = {name: load(name) for name in SESSIONS}
        threads = [threading.Thread(target=actor, args=(steps,)) for steps in THREADS[: 2 if tries % 2 else None]]
        barrier = threading.Barrier(len(threads))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        live.clear()
print(f"no failure in {tries} tries on ORT {ort.__version__}. On {SEEN_ON}, ortstress saw {EXPECTED}")
