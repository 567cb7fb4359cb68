"""One attached listener. Its queue is bounded, so however slow it is, the target never waits for it."""

import json
import tempfile
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ortstress.live.sink import FATAL, Sink
from ortstress.model.plan import LOG_LEVELS

SCRATCH_PREFIX = "ortstress-visit-"
# About a megabyte of lines.
_MAX_QUEUED = 10_000


class Visitor:
    def __init__(self) -> None:
        # It hears nothing until it asks.
        self.sink = Sink(self._offer, FATAL, frozenset(), self.skip)
        self.dropped = 0
        # Holds the files that are made for this visitor. It goes when the visitor does.
        self.scratch: Path | None = None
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
        self.dropped += max(0, count)

    def folder(self) -> Path:
        if self.scratch is None:
            self.scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
        return self.scratch

    def log(self, level: int, keyword: str, event: str, **fields: Any) -> None:
        timestamp = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        self._offer(_line({"event": event, "level": LOG_LEVELS[level], "keyword": keyword, **fields}, timestamp))

    def reply(self, answer: dict[str, Any]) -> None:
        """An answer is never dropped."""
        self._queue.append(_line(answer | {"dropped": self.dropped}))

    def take(self) -> bytes:
        lines = [self._queue.popleft() for _ in range(len(self._queue))]
        if self.dropped > self._told_dropped:
            self._told_dropped = self.dropped
            lines.append(_line({"event": "dropped", "dropped": self._told_dropped}))
        return b"".join(lines)


def _line(message: dict[str, Any], timestamp: str = "") -> bytes:
    if timestamp:
        message["timestamp"] = timestamp
    return json.dumps(message, default=str).encode() + b"\n"
