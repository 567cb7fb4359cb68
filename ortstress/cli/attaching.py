"""`attach`."""

import contextlib
import functools
import json
import select
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ortstress.cli import attach_output as output
from ortstress.cli.attach_targets import find_targets
from ortstress.cli.attach_windows import WindowTraces
from ortstress.cli.stopping import go_on_after_ctrl_c
from ortstress.cli.streams import reader_is_gone
from ortstress.cli.values import option_value
from ortstress.errors import BadInput, CannotRun
from ortstress.live.client import Attachment, RunEnded
from ortstress.live.conversation import MAX_RECORDED
from ortstress.live.target import DEFAULT_MAX_EVENTS, Message
from ortstress.model.plan import LOG_LEVELS
from ortstress.profiling.windows import EVENT_CAP
from ortstress.report.output import open_output
from ortstress.scenario.schema import LogLevel, Seconds
from ortstress.text import plural

_Keyword = Literal["session", "run", "profiling", "logs"]
# Without --for.
_WINDOW_SECONDS = 2.0
# A process that is silent for this long is stopped, or has a thread that will not let go of the GIL.
_GREETING_SECONDS = 20.0


@dataclass(frozen=True)
class AttachRequest:
    level: str | None = None
    keywords: str | None = None
    state: bool = False
    window: str | None = None
    max_events: int | None = None
    record: int | None = None
    out: Path | None = None
    duration: str | None = None
    as_json: bool = False


def attach_to(target: str | None, request: AttachRequest) -> None:
    if target is None:
        raise BadInput("give a process id, or a run's --out folder. `ortstress attach` alone lists them.")
    visit = _Visit(request)
    with contextlib.ExitStack() as attachments:
        for each in find_targets(target):
            visit.connect(each, attachments)
        try:
            visit.conduct()
        except OSError as error:
            if error.filename is None:
                raise
            raise CannotRun(f"cannot save {error.filename}: {error.strerror}. Check the space in --out.") from error


def _within(option: str, value: int | None, highest: int) -> None:
    if value is not None and not 1 <= value <= highest:
        raise BadInput(f"{option} must be from 1 to {highest:,}, not {value:,}.")


class _Visit:
    """Asks the same of each process. One that ends meanwhile first sends its window and its recording."""

    def __init__(self, request: AttachRequest) -> None:
        self._request = request
        level = option_value("--level", request.level or "info", LogLevel)
        self._listening: dict[str, Any] = {"level": LOG_LEVELS.index(level)}
        if request.keywords:
            words = request.keywords.split(",")
            self._listening["keywords"] = [option_value("--keywords", word, _Keyword) for word in words]
        self._listens = bool(request.level or request.keywords) or not (
            request.state or request.window or request.record
        )
        self._detail = request.window and option_value("--window", request.window, Literal["basic", "detailed"])
        self._seconds = option_value("--for", request.duration, Seconds) if request.duration else None
        _within("--record", request.record, MAX_RECORDED)
        _within("--max-events", request.max_events, EVENT_CAP)
        if request.out is not None and self._detail != "detailed" and not request.record:
            raise BadInput("--out saves a detailed window or a recording. Add --window detailed, or --record N.")
        # The processes that are still there, with their ids.
        self._pids: dict[Attachment, int] = {}
        self._is_family = False
        self._full_windows: set[int] = set()
        self._is_recording_full = False
        self._recorded_requests = 0
        self._recorded_sessions: list[Message] = []
        self._closed_windows: list[Message] = []

    def connect(self, target: Path | int, attachments: contextlib.ExitStack) -> None:
        described: Message = {}
        attachment = attachments.enter_context(Attachment(target, functools.partial(self._hear, described)))
        attachment.send("describe")
        try:
            described |= attachment.reply(_GREETING_SECONDS)
        except TimeoutError as error:
            raise CannotRun(f"{target} does not answer: it is stopped, or one of its threads holds the GIL.") from error
        except RunEnded:
            return
        self._pids[attachment] = described["pid"]
        self._is_family = len(self._pids) > 1

    def conduct(self) -> None:
        request = self._request
        out = self._make_out()
        if self._listens:
            self._ask("listen", **self._listening)
        if request.state:
            states = [state for answer in self._ask("state") for state in answer["sessions"]]
            if not request.as_json:
                output.print_state(states)
        if request.record:
            self._ask("start_recording", count=request.record)
            if not request.as_json:
                output.say(f"Recording the next {plural(request.record, 'request')}. Ctrl-C keeps those so far.")
        was_interrupted = False
        if self._detail:
            if self._detail == "detailed" and not request.as_json:
                output.say("Loading a profiled copy of each session. The window opens when they are loaded.")
            bound = request.max_events or DEFAULT_MAX_EVENTS
            self._ask("open_window", detail=self._detail, max_events=bound, keep_traces=out is not None)
            was_interrupted = self._follow(self._seconds or _WINDOW_SECONDS, self._are_windows_full)
            self._ask("close_window")
            self._report_windows(out)
        if request.record:
            if not was_interrupted and not (self._detail and self._seconds):
                self._follow(self._seconds, self._is_recorded)
            self._ask("end_recording")
            self._report_recording(request.record, out)
        elif self._listens and not self._detail:
            self._follow(self._seconds, lambda: False)

    def _make_out(self) -> Path | None:
        out = self._request.out
        try:
            if out is not None:
                out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot write to {out}: {error.strerror}. Choose another folder with --out.") from error
        return out

    def _ask(self, command: str, **fields: Any) -> list[Message]:
        """A process that refuses is left out from then on. If all do, that is the error."""
        for attachment in self._pids:
            attachment.send(command, **fields)
        answers, refusals = [], {}
        for attachment, pid in list(self._pids.items()):
            try:
                answers.append(attachment.reply())
                self._hear({"pid": pid}, answers[-1])
            except RunEnded:
                del self._pids[attachment]
            except CannotRun as refusal:
                refusals[self._pids.pop(attachment)] = refusal
        if refusals and not answers:
            raise next(iter(refusals.values()))
        for pid, reason in refusals.items():
            self._hear({"pid": pid}, {"event": "refused", "level": "warning", "message": str(reason)})
        return answers

    def _follow(self, seconds: float | None, is_done: Callable[[], bool]) -> bool:
        """Whether Ctrl-C ended it."""
        deadline = None if seconds is None else time.monotonic() + seconds
        try:
            while True:
                for attachment in list(self._pids):
                    try:
                        attachment.follow(0)
                    except RunEnded:
                        del self._pids[attachment]
                left = None if deadline is None else deadline - time.monotonic()
                if not self._pids or is_done() or reader_is_gone.is_set() or (left is not None and left <= 0):
                    return False
                select.select(self._pids, [], [], left)
        except KeyboardInterrupt:
            go_on_after_ctrl_c()
            return True

    def _are_windows_full(self) -> bool:
        return self._full_windows.issuperset(self._pids.values())

    def _is_recorded(self) -> bool:
        return self._is_recording_full or self._recorded_requests >= (self._request.record or 0)

    def _hear(self, sender: Message, message: Message) -> None:
        if self._is_family:
            message["pid"] = sender["pid"]
        match message["event"]:
            case "window_closed":
                self._closed_windows.append(message)
                return
            case "recording_ended":
                self._recorded_sessions += message["sessions"]
                return
            case "window_full":
                self._full_windows.add(sender["pid"])
            case "recorded":
                self._recorded_requests += 1
            case "recording_full" | "failed":
                self._is_recording_full = True
        self._show(message)

    def _show(self, message: Message) -> None:
        if self._request.as_json:
            print(json.dumps(message), flush=True)
            return
        for name, reason in message.pop("left_out", {}).items():
            output.say(f"{name} is not traced: {reason}.")
        if message["event"] == "not_traced":
            return
        # A window's own events are many. They are printed for a listener, and summed up for the rest.
        if message["event"] != "state" and (self._listens or message.get("level") == "warning"):
            output.print_event(message)

    def _report_windows(self, out: Path | None) -> None:
        if not self._closed_windows:
            raise CannotRun("the process was killed while its window was open, so there is no trace.")
        traces = WindowTraces(out, self._show if self._listens or self._request.as_json else None)
        for closed in self._closed_windows:
            traces.take(closed)
            if self._request.as_json:
                self._show(closed)
            else:
                output.print_window(closed)
        if self._request.as_json:
            return
        if not any(closed["runs"] for closed in self._closed_windows):
            output.say("No request came. --for keeps a window open for longer.")
        for name, statistics in traces.statistics.items():
            output.print_nodes(f"Session {name}", statistics.summary())
        if not traces.statistics and self._detail == "detailed":
            output.print_nodes("All sessions", self._closed_windows[0])

    def _report_recording(self, count: int, out: Path | None) -> None:
        from ortstress.cli.recording import write_recording  # slow to import

        if not self._recorded_sessions:
            raise CannotRun("no request was recorded. Try again while the program has traffic.")
        saved = write_recording(self._recorded_sessions, count, out or open_output(None, "recorded"))
        if self._request.as_json:
            self._show(saved)
        else:
            output.print_recording(saved)
