"""One bounded detailed window, whose nodes go to LTTng once it has ended."""

import itertools
import json
import shutil
import time
from collections.abc import Iterator

from ortstress.live.lttng.provider import Provider
from ortstress.live.target import DEFAULT_MAX_EVENTS, Message, Target
from ortstress.live.visitor import Visitor

# As long as a window of `attach`, but from its first run, since a server may be idle when tracing starts.
_SECONDS = 2.0
_LONGEST_SECONDS = 60.0
# About 300 kB, so that LTTng's default buffers are drained before the next lot.
_NODES_A_TICK = 2000
# The reader in profiling/trace.py has this too, but needs msgspec, which a wrapped program may lack.
_KERNEL_SUFFIX = "_kernel_time"


class NodeWindow:
    def __init__(self, provider: Provider, target: Target) -> None:
        """Raises CannotRun if the target refuses."""
        self._provider = provider
        self._visitor = Visitor()
        self._visit = target.receive(self._visitor)
        self._is_full = False
        # Once it has closed: the events that are still to be told.
        self._untold: Iterator[tuple[str, Message]] | None = None
        try:
            self._visit.open_window("detailed", DEFAULT_MAX_EVENTS, True)
        except BaseException:
            self.leave()
            raise
        self._deadline = time.monotonic() + _LONGEST_SECONDS
        provider.emit("window_opened", {"max_events": DEFAULT_MAX_EVENTS})

    @property
    def is_open(self) -> bool:
        return self._untold is None

    def note_run(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _SECONDS)

    def attend(self, must_close: bool = False) -> bool:
        """Returns whether there is more to do."""
        if self._untold is None:
            self._visit.attend()
            self._is_full |= b'"window_full"' in self._visitor.take()
            if not (must_close or self._is_full or time.monotonic() >= self._deadline):
                return True
            self._untold = self._events_of(self._visit.close_window())
        events = list(itertools.islice(self._untold, _NODES_A_TICK))
        for event, values in events:
            self._provider.emit(event, values)
        return len(events) == _NODES_A_TICK

    def _events_of(self, closed: Message) -> Iterator[tuple[str, Message]]:
        for session, reason in closed.get("left_out", {}).items():
            yield "not_traced", {"session": session, "reason": reason}
        count = 0
        for trace in closed["traces"]:
            try:
                for node in _nodes_in(trace["path"]):
                    count += 1
                    yield "node", node | {"session": trace["session"]}
            except (OSError, ValueError) as error:
                reason = f"its trace cannot be read ({error}). Is the disk full?"
                yield "not_traced", {"session": trace["session"], "reason": reason}
        yield "window_closed", closed | {"nodes": count, "full": self._is_full or closed.get("full")}

    def abort(self) -> None:
        """After an error. The target's runs must not stay in a window that nobody attends."""
        if self.is_open:
            self._untold = iter(())
            self._visit.close_window()

    def leave(self) -> None:
        try:
            self._visit.leave()
        finally:
            if self._visitor.scratch is not None:
                shutil.rmtree(self._visitor.scratch, ignore_errors=True)


def _nodes_in(path: str) -> Iterator[Message]:
    """ORT writes one event a line."""
    with open(path, errors="replace") as file:
        for line in file:
            if _KERNEL_SUFFIX not in line:
                continue
            event = json.loads(line.strip().strip("[],"))
            if event["cat"] == "Node" and event["name"].endswith(_KERNEL_SUFFIX):
                yield {
                    "name": event["name"].removesuffix(_KERNEL_SUFFIX),
                    "operator": event["args"].get("op_name"),
                    "provider": event["args"].get("provider"),
                    "tid": event["tid"],
                    "offset_ns": 1000 * event["ts"],
                    "duration_ns": 1000 * event["dur"],
                }
