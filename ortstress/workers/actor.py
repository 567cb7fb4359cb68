"""One thread of a trial."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ortstress.model.history import Call
from ortstress.model.trial import Step, Thread
from ortstress.scheduler.control import Control
from ortstress.targets.interface import RunningCode
from ortstress.workers.context import PlanContext
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.observer import current
from ortstress.workers.reference import References
from ortstress.workers.sessions import Instance, Sessions
from ortstress.workers.steps import code_of
from ortstress.workers.streams import ThreadStreams

# For each thread, so that long threads on large outputs do not fill the machine.
_MAX_HELD_BYTES = 1 << 27
# By session and input: the arrays that all its calls are given. Empty if each call has its own.
SharedFeeds = Mapping[tuple[str, int], dict[str, Any]]


class Actor:
    def __init__(
        self,
        index: int,
        thread: Thread,
        context: PlanContext,
        sessions: Sessions,
        control: Control,
        shared_feeds: SharedFeeds,
        code: RunningCode | None,
        is_watched: bool = False,
    ) -> None:
        self.index = index
        self.thread = thread
        self.context = context
        self.sessions = sessions
        self.control = control
        self.code = code
        self._shared_feeds = shared_feeds
        self.calls: list[Call] = []
        # Whether the trial is there to be looked at, and so must come to its end.
        self.is_watched = is_watched
        # Long runs turn this off, to keep memory flat.
        self.holds_outputs = True
        # In a load. A step's input is then only where its stream begins.
        self.repeats_steps = False
        # Set while a listener has raised ORT's log level.
        self.run_log_level: int | None = None
        self.standing_options: Any = None
        # Asynchronous runs not yet waited for, and what must live until they end.
        self.pending: list[Any] = []
        self.keepsakes: list[Any] = []
        self.tid = 0
        self._in_progress: Call | None = None
        self._held: list[tuple[Call, References, Sequence[Any]]] = []
        self._held_bytes = 0
        self._streams = ThreadStreams(context.plan)

    def take_thread(self) -> None:
        journal = self.context.journal
        self.tid = journal.native_ids[self.index] = threading.get_native_id()
        journal.python_ids[self.index] = threading.get_ident()

    def take_steps(self, steps: Iterable[tuple[int, Step]] | None = None, await_each: bool = False) -> Iterator[Call]:
        """The step loop: the thread's own steps, or these numbered ones. The caller keeps the calls that it wants."""
        control, progress, index = self.control, self.context.journal.progress, self.index
        for number, step in enumerate(self.thread.steps) if steps is None else steps:
            control.begin_step(number)
            progress[index] += 1
            call = self._perform(number, step)
            if await_each and self.pending:
                self.await_async()
            control.end_step(call)
            progress[index] += 1
            yield call

    def _perform(self, number: int, step: Step) -> Call:
        call = current.call = self._in_progress = Call(
            self.index, number, step.kind, step.session, step.input, self.tid
        )
        call.on_twin = step.on_twin
        if self.repeats_steps and step.action.runs:
            call.input = self._streams.next_input(step.session, step.input)
        if step.pause_us:
            time.sleep(step.pause_us / 1e6)
        perform, action, pending = code_of(step.kind).perform, step.action, len(self.pending)
        call.begin = time.monotonic_ns()
        try:
            perform(self, action, call)
        except Exception as error:
            if not is_from_ort(error):
                raise
            call.error = one_line(error)
            del self.pending[pending:]
        if not call.end and len(self.pending) == pending:
            call.end = time.monotonic_ns()
        current.call = self._in_progress = None
        return call

    def calls_so_far(self) -> list[Call]:
        """With the call of the user's code that it is stuck in, if any. That one ends now."""
        stuck = self._in_progress
        if stuck is None or not stuck.traits.calls_code:
            return self.calls
        stuck.end = time.monotonic_ns()
        return [*self.calls, stuck]

    def instance_for(self, call: Call) -> Instance:
        instance = self.sessions.get(call.session, call.on_twin)
        call.instance = instance.number
        return instance

    def feed_for(self, call: Call, references: References) -> dict[str, Any]:
        """The inputs of one call. As a rule they are its own, and go with its last reference to them."""
        if self._shared_feeds:
            return dict(self._shared_feeds[call.session, call.input])
        return self._streams.feed(call, references)

    def await_async(self) -> None:
        for finished in self.pending:
            finished.wait()
            self.context.journal.enter(self.context.journal.phase)
        self.pending.clear()
        self.keepsakes.clear()

    def judge(self, call: Call, references: References, outputs: Sequence[Any], hold: bool = True) -> None:
        call.end = time.monotonic_ns()
        call.mismatch = references.mismatch(call.input, outputs)
        self._streams.note(call, outputs)
        if hold and self.holds_outputs and call.mismatch is None and self._held_bytes < _MAX_HELD_BYTES:
            self._held.append((call, references, outputs))
            self._held_bytes += sum(getattr(output, "nbytes", 0) for output in outputs)

    def judge_again(self) -> None:
        for call, references, outputs in self._held:
            if mismatch := references.mismatch(call.input, outputs):
                call.mismatch = f"{mismatch}; it was right when the call returned, and changed later"
        self._held.clear()
