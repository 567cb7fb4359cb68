"""A load's thread of plain runs with no pacing: the step loop, with all that can be hoisted out of it.

What this loop does between two runs, it does with the GIL held, so it holds up every other thread too.
"""

import itertools
import time
from collections.abc import Sequence
from typing import Any

from ortstress.model.history import Call
from ortstress.model.load import Label, PackedRows
from ortstress.model.steps import Run
from ortstress.model.tensors import fresh_copy
from ortstress.model.trial import Trial
from ortstress.workers.actor import Actor
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.load.handover import take_all
from ortstress.workers.reference import References

# Progress is written this often, and not for each run. It is well within the rotation's poll.
_MARK_NS = 5_000_000


def can_run_flat_out(trial: Trial, actor: Actor) -> bool:
    """This loop gives `terminate` nothing to hold, takes its session for granted, and carries no state."""
    thread, sessions = actor.thread, actor.context.plan.sessions
    is_disturbed = any(step.action.touches_other_runs or step.action.changes_lifetime for step in trial.steps)
    is_plain = all(step.action == Run() and not sessions[step.session].streams.carry for step in thread.steps)
    return bool(thread.steps) and is_plain and not is_disturbed


class FlatOutCaller:
    """Until `use_guards`, it calls its sessions directly: with no window, a guard only passes a run on."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._labels: list[Label] = []
        # For each step: [the function that runs it, output names, feed, the check of its outputs, label].
        self._requests: list[list[Any]] = []
        for number, step in enumerate(actor.thread.steps):
            instance = actor.sessions.get(step.session)
            session, references = instance.bare(), actor.context.references(instance.plan)
            assert session is not None
            # Given None, ORT's Python wrapper would look the names up on every run.
            names, feed = list(instance.plan.output_types), fresh_copy(references.feeds[step.input])
            self._labels.append((number, step.input, instance.number))
            self._requests.append([session.run, names, feed, references.quick_check(step.input), self._labels[-1]])
        # Each run's begin and end; and how many runs have been taken from it.
        self._times: list[int] = []
        self._taken = 0

    def use_guards(self) -> None:
        """From any thread. A run in flight may still be direct, until this thread's progress next changes."""
        for request, step in zip(self._requests, self._actor.thread.steps, strict=True):
            request[0] = self._actor.sessions.get(step.session).profiled.run

    def repeat(self, begin: int, deadline: int) -> None:
        actor, times, now = self._actor, self._times, time.monotonic_ns
        progress, index = actor.context.journal.progress, actor.index
        # Odd, so the journal says "inside a step" throughout.
        progress[index] = 1
        mark = 0
        for run, output_names, feed, is_right, label in itertools.cycle(self._requests):
            begin = now()
            try:
                outputs = run(output_names, feed, actor.standing_options)
            except Exception as error:
                if not is_from_ort(error):
                    raise
                end = now()
                self._note_failure(label, begin, end, one_line(error), ())
            else:
                end = now()
                if is_right(outputs):
                    times += (begin, end)
                else:
                    self._note_failure(label, begin, end, None, outputs)
            if end >= mark:
                if end >= deadline:
                    break
                mark = min(end + _MARK_NS, deadline)
                # The count is low for a moment while rows are being taken.
                progress[index] = max(progress[index] + 2, 2 * self._taken + len(times) + 1)
        progress[index] += 1
        self._check_inputs(end)
        # Lets go of the sessions, which the guards must be the last to hold.
        self.use_guards()

    def _call(self, label: Label, begin: int, end: int) -> tuple[Call, References]:
        actor, (number, input_number, instance) = self._actor, label
        step = actor.thread.steps[number]
        call = Call(actor.index, number, step.kind, step.session, input_number, actor.tid, instance, begin, end)
        return call, actor.context.references(actor.context.plan.sessions[step.session])

    def _note_failure(self, label: Label, begin: int, end: int, error: str | None, outputs: Sequence[Any]) -> None:
        call, references = self._call(label, begin, end)
        call.error = error
        if error is None:
            call.mismatch = references.mismatch(call.input, outputs)
        self._actor.calls.append(call)
        self._times += (begin, 0)

    def _check_inputs(self, now: int) -> None:
        """Once is enough: the inputs are reused, so a write into one stays."""
        for _, _, feed, _, label in self._requests:
            call, references = self._call(label, now, now)
            call.mismatch = references.changed_input(call.input, feed)
            if call.mismatch:
                self._actor.calls.append(call)

    def take_rows(self) -> PackedRows:
        times, labels = take_all(self._times), self._labels
        first = self._taken % len(labels)
        self._taken += len(times) // 2
        return PackedRows.of(times, labels[first:] + labels[:first])
