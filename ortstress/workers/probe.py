"""A script for the interpreter under test: lists ORT's CPU kernels, and tries models once each.

Requests and answers are pickles of plain values, so that the two sides may have different numpy versions.
"""

import itertools
import json
import os
import pickle
import signal
import sys
import time
from typing import Any

import numpy as np

_CPU = "CPUExecutionProvider"
# A model that takes this long is of no use to the corpus, and may never end.
_PATIENCE_SECONDS = 20


def _unpacked(value: Any) -> Any:
    """A tuple is an array. Lists and dicts are ONNX's sequences and maps."""
    if isinstance(value, tuple):
        dtype, shape, data = value
        return np.frombuffer(bytearray(data), dtype).reshape(shape)
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    return value


def _kernels(ort: Any) -> list[tuple[Any, ...]]:
    """Domain, operator, first opset, and types. Some builds do not export their registry."""
    list_all = getattr(ort.capi._pybind_state, "get_all_opkernel_def", list)
    return [
        (each.domain, each.op_name, each.version_range[0], [*itertools.chain(*each.type_constraints.values())])
        for each in list_all()
        if each.provider == _CPU
    ]


def _kernels_unless_it_crashes(ort: Any) -> bytes:
    """As the first answer. Listing them creates every provider, which OpenVINO's build does not survive."""
    incoming, outgoing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(outgoing, "wb") as pipe:
                pickle.dump((ort.__version__, _kernels(ort)), pipe)
        finally:
            os._exit(0)
    os.close(outgoing)
    with open(incoming, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return answer or pickle.dumps((ort.__version__, []))


def _attempt(ort: Any, folder: str, model: bytes, feeds: dict[str, Any]) -> dict[str, Any]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_profiling = True
    options.profile_file_prefix = os.path.join(folder, "probe")
    session = ort.InferenceSession(model, options, providers=[_CPU], enable_fallback=False)
    try:
        began = time.process_time()
        outputs = session.run(None, {name: _unpacked(value) for name, value in feeds.items()})
        seconds = time.process_time() - began
    finally:
        with open(path := session.end_profiling(), encoding="utf-8") as trace:
            kernels = [event["args"] for event in json.load(trace) if event["name"].endswith("_kernel_time")]
        os.unlink(path)
    pool_work = [(kernel.get("thread_scheduling_stats") or {}).get("main_thread", {}) for kernel in kernels]
    return {
        "operators": [kernel["op_name"] for kernel in kernels],
        "is_split": any(work.get("block_size") for work in pool_work),
        "seconds": seconds,
        "output_bytes": sum(getattr(output, "nbytes", 0) for output in outputs),
        "output_types": [output.type for output in session.get_outputs()],
    }


def main(folder: str) -> None:
    requests = os.fdopen(0, "rb")
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # some kernels print
    import onnxruntime as ort

    ort.set_default_logger_severity(4)
    answers.write(_kernels_unless_it_crashes(ort))
    while requests.peek(1):
        model, feeds = pickle.load(requests)
        signal.alarm(_PATIENCE_SECONDS)
        try:
            answer = _attempt(ort, folder, model, feeds)
        except Exception as error:  # ORT's exceptions share no narrower base
            answer = {"refusal": str(error) or type(error).__name__}
        signal.alarm(0)
        answers.write(pickle.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1])
