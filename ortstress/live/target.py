"""What the attach socket asks of the process behind it: a run of ortstress, or a wrapped program."""

from typing import Any, Protocol

from ortstress.live.visitor import Visitor

Message = dict[str, Any]
# ORT writes a window's events with the GIL held, at about 10 µs each. This is over a hundred runs of MiniLM.
DEFAULT_MAX_EVENTS = 25_000
# Of one trace, that a listener hears one by one. A summary covers them all.
MAX_NODE_EVENTS = 5000


class Visit(Protocol):
    """One visitor's dealings with a target.

    All its methods are called by one thread, that visitor's own, so they may block. To refuse a
    request, raise CannotRun. A dictionary that is returned goes into the reply.
    """

    def listen(self) -> None:
        """The level or the keywords of the visitor's sink have changed."""

    def state(self) -> list[Message]:
        """Each live session's model and options."""

    def open_window(self, detail: str, max_events: int, keep_traces: bool) -> Message:
        """`detail` is "basic", for runs, or "detailed", for nodes too. No window of this visit is open."""

    def close_window(self) -> Message:
        """Called only while a window is open."""

    def start_recording(self, count: int) -> Message: ...

    def end_recording(self) -> Message:
        """Called only while recording."""

    def attend(self) -> None:
        """Called many times a second, for work that must stay off the target's own threads."""

    def leave(self) -> None:
        """The visitor has gone, and its window has been closed. Drop what was being recorded."""


class Target(Protocol):
    def describe(self) -> Message:
        """`kind`, and the names of its `sessions`. It must not wait for anything."""

    def receive(self, visitor: Visitor) -> Visit: ...
