"""A visitor that hands each event to a function at once, as a tracepoint's name and values, and queues nothing."""

import json
from collections.abc import Callable
from typing import Any

from ortstress.live.lttng.events import ORT_LINES, TRACEPOINTS
from ortstress.live.target import Message
from ortstress.live.visitor import Visitor
from ortstress.model.plan import LOG_LEVELS
from ortstress.model.steps import CLOSE, STEPS


class TraceVisitor(Visitor):
    def __init__(self, tell: Callable[[str, Message], None]) -> None:
        super().__init__()
        self._tell = tell

    def log(self, level: int, keyword: str, event: str, **fields: Any) -> None:
        if "us" in fields:
            fields |= {"duration_ns": round(1000 * fields["us"]), "actor": fields.get("thread")}
        if event == "ort_log":
            event = ORT_LINES[level]
        elif event == "finding" and fields["known"]:
            event = "known_finding"
        elif event in STEPS.keys() - TRACEPOINTS.keys() or event == CLOSE:
            event, fields["kind"] = "step", event
        if event in TRACEPOINTS:
            self._tell(event, fields)

    def _offer(self, line: bytes) -> None:
        fields = json.loads(line)
        self.log(LOG_LEVELS.index(fields.pop("level")), fields.pop("keyword"), fields.pop("event"), **fields)

    def skip(self, count: int) -> None:
        if count > 0:
            self._tell("dropped", {"runs": count})
