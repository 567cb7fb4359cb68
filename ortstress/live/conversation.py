"""Answers one visitor's requests: JSON lines, each with a `do`."""

import contextlib
import json
import os
import shutil
from typing import Any

from ortstress.errors import CannotRun, OrtStressError
from ortstress.live.sink import FATAL, INFO, KEYWORDS, VERBOSE, WARNING
from ortstress.live.target import DEFAULT_MAX_EVENTS, Message, Target
from ortstress.live.visitor import Visitor
from ortstress.profiling.windows import EVENT_CAP

# Enough for any scenario, and few enough files for one folder.
MAX_RECORDED = 10_000


class Conversation:
    def __init__(self, target: Target) -> None:
        self.visitor = Visitor()
        self._target = target
        self._visit = target.receive(self.visitor)
        self._has_window = False
        self._is_recording = False

    def answer(self, line: bytes) -> None:
        try:
            answer = self._obey(json.loads(line))
        except Exception as error:  # whatever goes wrong is the visitor's to hear, never the target's
            answer = {"event": "refused", "message": _explain(error)}
        self._tell(answer | {"reply": True})

    def attend(self) -> None:
        try:
            self._visit.attend()
        except Exception as error:  # such as a full disk
            self.visitor.log(WARNING, "logs", "failed", message=_explain(error))

    def _tell(self, message: Message) -> None:
        scratch = {"scratch": str(self.visitor.scratch)} if self.visitor.scratch else {}
        self.visitor.reply(message | scratch)

    def _obey(self, request: Message) -> Message:
        match request["do"]:
            case "describe":
                return {"event": "target", "pid": os.getpid(), **self._target.describe()}
            case "listen":
                self.visitor.sink.level = _number(request, "level", INFO, VERBOSE, FATAL)
                self.visitor.sink.keywords = frozenset(request.get("keywords", KEYWORDS))
                self._visit.listen()
                return {"event": "listening"}
            case "state":
                return {"event": "state", "sessions": self._visit.state()}
            case "open_window":
                return self._open_window(request)
            case "close_window" if self._has_window:
                return self._close_window()
            case "start_recording" if not self._is_recording:
                answer = self._visit.start_recording(_number(request, "count", 1, 1, MAX_RECORDED))
                self._is_recording = True
                return {"event": "recording_started", **answer}
            case "end_recording" if self._is_recording:
                return self._end_recording()
        raise CannotRun(f"cannot {request['do']} now.")

    def _open_window(self, request: Message) -> Message:
        detail = request.get("detail", "basic")
        if detail not in ("basic", "detailed"):
            raise CannotRun(f"a window is basic or detailed, not {detail!r}.")
        if self._has_window:
            raise CannotRun("you have a window open already.")
        max_events = _number(request, "max_events", DEFAULT_MAX_EVENTS, 1, EVENT_CAP)
        answer = self._visit.open_window(detail, max_events, bool(request.get("keep_traces")))
        self._has_window = True
        return {"event": "window_opened", "detail": detail, **answer}

    def _close_window(self) -> Message:
        self._has_window = False
        return {"event": "window_closed", **self._visit.close_window()}

    def _end_recording(self) -> Message:
        self._is_recording = False
        return {"event": "recording_ended", **self._visit.end_recording()}

    def say_farewell(self) -> None:
        """The target is ending, so the visitor gets what there is without asking."""
        if self._has_window:
            self._tell(self._close_window())
        if self._is_recording:
            self._tell(self._end_recording())

    def end(self, keep_files: bool = False) -> None:
        with contextlib.ExitStack() as cleanup:
            if not keep_files:
                cleanup.callback(self._remove_files)
            cleanup.callback(self._visit.leave)
            if self._has_window:
                cleanup.callback(self._close_window)

    def _remove_files(self) -> None:
        if self.visitor.scratch is not None:
            shutil.rmtree(self.visitor.scratch, ignore_errors=True)


def _number(request: Message, key: str, default: int, low: int, high: int) -> int:
    value: Any = request.get(key, default)
    if not isinstance(value, int) or not low <= value <= high:
        raise CannotRun(f"{key} must be a whole number from {low:,} to {high:,}.")
    return value


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, OrtStressError) else f"{type(error).__name__}: {error}"
