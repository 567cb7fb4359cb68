import threading
import time
import weakref

import numpy as np
from onnx import TensorProto
from support.models import one_node

from ortstress.model.plan import ProcessPlan, SessionPlan
from ortstress.workers.drivers.c_api import CDriver


def test_a_session_is_never_destroyed_by_a_callback_that_returns_late(tmp_path, monkeypatch):
    driver = CDriver(None)
    driver.configure(ProcessPlan())
    model, types = str(one_node(tmp_path / "m.onnx", "Neg")), ({"x": TensorProto.FLOAT}, {"y": TensorProto.FLOAT})
    session = driver.open(SessionPlan("main", model, "", 1, *types, options={"intra_op_num_threads": 2}), None)
    answered, may_return, destroyers = threading.Event(), threading.Event(), []
    weakref.finalize(session._handle, lambda: destroyers.append(threading.current_thread()))

    def callback(outputs, held_session, error):
        answered.set()
        may_return.wait()

    session.run_async(None, {"x": np.ones(4, np.float32)}, callback, session)
    del session
    answered.wait()
    # The callback returns only once someone waits for it.
    monkeypatch.setattr(time, "sleep", lambda seconds, sleep=time.sleep: (may_return.set(), sleep(seconds)))
    driver.reap()
    assert destroyers == [threading.current_thread()]
