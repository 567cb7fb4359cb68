"""Each lane's latency, with and without capture."""

from collections import defaultdict
from typing import Any

import numpy as np

from ortstress.engine.results import StreamResult
from ortstress.profiling.latency import Latencies


class Streams:
    def __init__(self) -> None:
        self._lanes: dict[str, tuple[Latencies, Latencies]] = defaultdict(lambda: (Latencies(), Latencies()))

    def add(self, lane: str, captured: bool, nanoseconds: "np.ndarray[Any, Any]") -> None:
        self._lanes[lane][0 if captured else 1].add(nanoseconds)

    def results(self, variant: str) -> list[StreamResult]:
        results = []
        for lane, (captured, plain) in sorted(self._lanes.items()):
            with_capture, without = (each.milliseconds() if each.count else {} for each in (captured, plain))
            ratio = {name: without[name] / with_capture[name] for name in with_capture if without}
            results.append(StreamResult(variant, lane, captured.count, plain.count, with_capture, without, ratio))
        return results
