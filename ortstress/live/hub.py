"""One structlog stream, fanned out to sinks that each have their own level and keywords."""

import re
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any, NoReturn

import msgspec
import structlog

from ortstress.live.sink import Sink
from ortstress.model.plan import LOG_LEVELS

_ORT_LINE = re.compile(r"\[([VIWEF]):[^:\]]*:(.*?), (\S+:\d+ [^\]]*)\] (.*?)(?:\x1b\[m)?$", re.MULTILINE)


class Hub:
    def __init__(self) -> None:
        # Replaced, never changed, so that any thread may read it without a lock.
        self.sinks: tuple[Sink, ...] = ()
        self._replacing = threading.Lock()
        processors: list[Any] = [structlog.processors.TimeStamper(fmt="iso"), self._deliver]
        self._logger = structlog.wrap_logger(structlog.ReturnLogger(), processors, structlog.BoundLogger).bind()

    def add(self, sink: Sink) -> None:
        with self._replacing:
            self.sinks = (*self.sinks, sink)

    def remove(self, sink: Sink) -> None:
        with self._replacing:
            self.sinks = tuple(each for each in self.sinks if each is not sink)

    def wanting(self, level: int, keyword: str) -> list[Sink]:
        return [sink for sink in self.sinks if sink.wants(level, keyword)]

    def log(self, level: int, keyword: str, event: str, only: list[Sink] | None = None, **fields: Any) -> None:
        sinks = self.wanting(level, keyword) if only is None else only
        if sinks:
            self._logger.msg(event, level=LOG_LEVELS[level], keyword=keyword, sinks=sinks, **fields)

    def _deliver(self, logger: object, method: str, event: MutableMapping[str, Any]) -> NoReturn:
        sinks = event.pop("sinks")
        line = msgspec.json.encode(event) + b"\n"
        for sink in sinks:
            sink.write(line)
        raise structlog.DropEvent


def ort_lines(stderr: str) -> Iterator[tuple[int, dict[str, str]]]:
    """ORT's log, read from the worker's stderr. Its Python callback would be simpler, and deadlocks."""
    for letter, logid, where, message in _ORT_LINE.findall(stderr):
        session, _, tag = logid.rpartition(":") if ":" in logid else (logid, "", "")
        yield "VIWEF".index(letter), {"session": session, "run_tag": tag, "where": where, "message": message}


def log_ort_lines(hub: Hub, stderr: str) -> None:
    for level, fields in ort_lines(stderr):
        hub.log(level, "logs", "ort_log", None, **fields)
