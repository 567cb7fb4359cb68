"""Cuts short the trials that are still running well after a search is over."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.model.journal import Journal
from ortstress.model.trial import Mode, Trial

# An ordinary trial ends well within this, even on a busy machine.
_GRACE_SECONDS = 2.0
# A trial that finishes no step may be a hang. This leaves the watchdog the time to prove it.
_GRACE_FOR_A_HANG_SECONDS = 15.0
# A trial that has finished a step this recently is long, and not hung.
_RECENT_SECONDS = 1.0
_LOOK_SECONDS = 0.1


@dataclass(eq=False)
class _Batch:
    trials: Sequence[Trial]
    journal: Journal
    pulse: bytes = b""
    moved_at: float = field(default_factory=time.monotonic)

    def may_hold_a_finding(self) -> bool:
        """Whether to wait longer for it. Call once for each look."""
        if (pulse := self.journal.pulse()) != self.pulse:
            self.pulse, self.moved_at = pulse, time.monotonic()
        # A look at memory ends by itself, and shows nothing before that.
        if self.trials[0].mode is Mode.LEAK:
            return True
        sleeps = any(step.action.seconds_asleep > _RECENT_SECONDS for step in self.trials[0].steps)
        return time.monotonic() - self.moved_at > _RECENT_SECONDS and not sleeps


class Overtime:
    """Interrupts through the workers' `stop`, which is clear again once `watching` has ended."""

    def __init__(self, is_over: Callable[[], bool], stop: threading.Event) -> None:
        self.has_cut = False
        # Whether a trial that was cut might have ended in a finding.
        self.was_undecided = False
        self._is_over = is_over
        self._stop = stop
        self._batches: set[_Batch] = set()
        self._ended = threading.Event()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        watcher = threading.Thread(target=self._watch, name="overtime")
        watcher.start()
        try:
            yield
        finally:
            self._ended.set()
            watcher.join()
            if self.has_cut:
                self._stop.clear()

    @contextlib.contextmanager
    def timing(self, trials: Sequence[Trial], journal: Journal) -> Iterator[None]:
        batch = _Batch(trials, journal)
        self._batches.add(batch)
        try:
            yield
        finally:
            self._batches.remove(batch)

    def _watch(self) -> None:
        over_at = None
        while not self._ended.wait(_LOOK_SECONDS) and not self._stop.is_set():
            if not self._is_over():
                continue
            over_at = over_at or time.monotonic()
            batches = self._batches.copy()
            # A list, so that every batch is looked at.
            undecided = [batch for batch in batches if batch.may_hold_a_finding()]
            grace = _GRACE_FOR_A_HANG_SECONDS if undecided else _GRACE_SECONDS
            if batches and time.monotonic() - over_at > grace:
                self.has_cut, self.was_undecided = True, bool(undecided)
                self._stop.set()
