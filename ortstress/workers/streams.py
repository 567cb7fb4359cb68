"""What one thread carries from each of its runs into the next."""

from collections.abc import Sequence
from typing import Any

from ortstress.model.history import Call
from ortstress.model.plan import Plan
from ortstress.model.tensors import Value, digest_of, fresh_copy
from ortstress.workers.reference import CarriedFeed, References


class ThreadStreams:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # By session: the input of the last run that was answered rightly, and its carried outputs by input.
        self._last: dict[str, tuple[int, dict[str, Value]]] = {}

    def next_input(self, session: str, otherwise: int) -> int:
        """For a thread that repeats its steps: its stream goes on for as long as set-up has run it."""
        following = self._last[session][0] + 1 if session in self._last else 0
        return following if following and following in self._plan.sessions[session].streams.continuing else otherwise

    def note(self, call: Call, outputs: Sequence[Value]) -> None:
        """After a wrong answer the stream goes on from its reference, so that one fault is one finding."""
        plan = self._plan.sessions[call.session]
        if plan.streams.carry and call.mismatch is None:
            named = dict(zip(plan.output_types, outputs, strict=True))
            self._last[call.session] = call.input, {name: named[output] for name, output in plan.streams.carry.items()}

    def feed(self, call: Call, references: References) -> dict[str, Any]:
        """A run that does not follow the thread's last one takes up its stream from the stored state."""
        stored, streams = references.feeds[call.input], self._plan.sessions[call.session].streams
        last, state = self._last.pop(call.session, (-2, {}))
        if call.input != last + 1 or call.input not in streams.continuing:
            return fresh_copy(stored)
        changed = {name: value for name, value in state.items() if digest_of(value) != digest_of(stored[name])}
        # What differs by rounding or by chance would take the stream away from its references.
        if not streams.state_repeats:
            state, changed = {name: value for name, value in state.items() if name not in changed}, {}
        feed = CarriedFeed(fresh_copy({name: value for name, value in stored.items() if name not in state}) | state)
        feed.as_passed = fresh_copy(changed)
        return feed
