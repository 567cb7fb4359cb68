"""One attached listener. Its queue is bounded, so however slow it is, the run never waits for it."""

from collections import deque
from typing import Any

import msgspec

from ortstress.live.hub import FATAL, Sink
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.latency import Latencies
from ortstress.profiling.statistics import Statistics

_MAX_QUEUED = 10_000


class Visitor:
    def __init__(self) -> None:
        self.sink = Sink(self._offer, FATAL, frozenset(), self.skip)
        # None, "basic" or "detailed".
        self.window: str | None = None
        self.latencies = Latencies()
        self.statistics = Statistics(ProfilingConfig())
        self.dropped = 0
        self._told_dropped = 0
        self._queue: deque[bytes] = deque()

    @property
    def room(self) -> int:
        return max(0, _MAX_QUEUED - len(self._queue))

    def _offer(self, line: bytes) -> None:
        if self.room:
            self._queue.append(line)
        else:
            self.dropped += 1

    def skip(self, count: int) -> None:
        self.dropped += count

    def open_window(self, detail: str) -> None:
        self.window, self.latencies, self.statistics = detail, Latencies(), Statistics(ProfilingConfig())

    def reply(self, answer: dict[str, Any]) -> None:
        """An answer is never dropped."""
        self._queue.append(msgspec.json.encode(answer | {"dropped": self.dropped}) + b"\n")

    def take(self) -> bytes:
        lines = [self._queue.popleft() for _ in range(len(self._queue))]
        if self.dropped > self._told_dropped:
            self._told_dropped = self.dropped
            lines.append(b'{"event":"dropped","dropped":%d}\n' % self.dropped)
        return b"".join(lines)
