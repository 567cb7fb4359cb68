"""What the scheduler cannot reach in the user's code is a gap that names it."""

import pytest
from support.campaigns import run_here
from support.code import calling, with_wrappers, written

SERVICES = """
    import _thread, asyncio, os, queue, select, threading, time
    import onnxruntime as ort

    class Plain:
        def predict(self, value):
            return value

    class WaitsForSocket(Plain):
        def predict(self, value):
            select.select([], [], [], 0.3)
            return value

    class Coroutine(Plain):
        async def predict(self, value):
            return value

    class LoopOnThread(Plain):
        def __init__(self):
            self.loop = asyncio.new_event_loop()
            threading.Thread(target=self.loop.run_forever, daemon=True).start()

        def predict(self, value):
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, value), self.loop)

    class ThreadAtQueue(Plain):
        def __init__(self):
            threading.Thread(target=queue.Queue().get, daemon=True).start()

    class ThreadAtPipe(Plain):
        def __init__(self):
            ready = threading.Event()
            threading.Thread(target=lambda: (ready.set(), os.read(os.pipe()[0], 1)), daemon=True).start()
            ready.wait()

    class BareThread(Plain):
        def __init__(self):
            _thread.start_new_thread(int, ())

    class QuickSession(Plain):
        def __init__(self):
            self.session = ort.InferenceSession("double.onnx")

    class Providers(list):
        def __iter__(self):
            began = time.thread_time()
            while time.thread_time() < began + 0.05:
                sum(range(100_000))
            return super().__iter__()

    class SlowSession(Plain):
        def __init__(self):
            self.session = ort.InferenceSession("double.onnx", providers=Providers(["CPUExecutionProvider"]))
"""
CAUSES = {"control_lost", "event_loop", "sessions_kept", "threads_not_scheduled", "check_gave_up"}


def causes(lab, tmp_path, service):
    data = calling(written(with_wrappers(tmp_path), SERVICES), service)
    report = run_here(lab, data | {"search": {"strategy": "explore", "trials": 4, "budget": "10m"}})
    assert not report.findings
    return {gap.kind for gap in report.gaps} & CAUSES


@pytest.mark.parametrize(
    ("service", "kind"),
    [
        ("WaitsForSocket", "control_lost"),
        ("Coroutine", "event_loop"),
        ("LoopOnThread", "event_loop"),
        ("ThreadAtPipe", "threads_not_scheduled"),
        ("BareThread", "threads_not_scheduled"),
        ("SlowSession", "sessions_kept"),
    ],
)
def test_each_cause_is_named(lab, tmp_path, service, kind):
    assert kind in causes(lab, tmp_path, service)


@pytest.mark.parametrize("service", ["Plain", "ThreadAtQueue", "QuickSession"])
def test_code_that_is_wholly_controlled_has_no_such_gap(lab, tmp_path, service):
    assert causes(lab, tmp_path, service) == set()
