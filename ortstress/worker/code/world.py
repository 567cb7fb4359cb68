"""The threads of one life of the user's state, seen together: who runs, when time moves on, and who is stuck."""

import contextlib
import math
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep
from types import FrameType

from ortstress.scheduler.coarse import backed_off
from ortstress.scheduler.control import Control, FreeRunning
from ortstress.worker.code.clock import Clock
from ortstress.worker.code.guests import WAITING, Guest, Wait, Waitable

# After this many timeouts with no call returning, threads that poll are taken to poll for ever.
_MAX_IDLE_TIMEOUTS = 2000
# Unless another is in a long timed wait, but only so often: that may be slower polling.
_MAX_LEAPS = 8
# During set-up, how long a started thread is held back if the thread that started it never waits.
_HOLD_SECONDS = 1.0
# A thread that has slept this long outside any modelled wait is blocked in something else.
_ELSEWHERE_SECONDS = 0.03
# The longest wait for threads to come to rest.
_SETTLE_SECONDS = 5.0
_LOOK_SECONDS = 0.0002
# Most threads come to rest within this, if only they get the GIL.
_MOMENT_SECONDS = 0.001

# Every started thread that is alive. One that belongs to a library may outlive its world.
started: list[Guest] = []


@dataclass(frozen=True)
class Blockage:
    guest: Guest
    # The line of the user's code, and the library function that it is in, as in "Queue.get".
    where: str
    inside: str
    holder: Guest | None
    # The holder has made its last call, or its thread has ended.
    is_abandoned: bool


class World:
    # Whether a thread that is no guest, such as one of ORT's, may end a guest's wait.
    hears_from_outside = False

    def __init__(
        self,
        label_of: Callable[[str], str | None],
        clock: Clock,
        keeps_real_time: bool = False,
        set_up_control: Control | None = None,
        show_life: Callable[[], None] = lambda: None,
    ) -> None:
        self.label_of = label_of
        self.clock = clock
        self.keeps_real_time = keeps_real_time
        self.control: Control = FreeRunning()
        # In a fork, the thread that sets up holds the baton, and the pools that it has started wait for it.
        self._set_up_control = set_up_control or self.control
        # Makes points in the calling thread, also in the frames above the given one.
        self.trace: Callable[[Guest, FrameType | None], None] = lambda guest, frame: None
        # Called by a started thread before it takes a lock.
        self.before_lock: Callable[[Guest], None] = lambda guest: None
        # Tells the watchdog that a wait is no hang.
        self._show_life = show_life
        self.callers: list[Guest] = []
        # Empty until the world is stuck.
        self.blockages: list[Blockage] = []
        # What started threads have raised.
        self.errors: list[tuple[Guest, BaseException]] = []
        # Both since a call last returned.
        self.idle_timeouts = self.leaps = 0
        self._progressed_at = monotonic()
        self._long_waits: list[Wait] = []
        self.is_setting_up = True
        # Whether a started thread ran beside a schedule, and not under it.
        self.has_unscheduled_threads = False
        # Threads that set-up starts wait here, so that their first steps can race with the first calls.
        self._gate = Waitable()
        for guest in started:
            guest.world, guest.index = self, None

    def admit(self, guest: Guest) -> None:
        """Called before its thread starts."""
        started.append(guest)
        if self.control.current_thread() is not None:
            guest.invite(self.control)
        self.has_unscheduled_threads |= self.control.controlled and guest.index is None

    def hold_back(self, guest: Guest) -> None:
        if self.is_setting_up and not self.keeps_real_time:
            guest.wait(self._gate, 0, self.clock.elapsed)
        guest.accept_invitation()

    def release_held_threads(self) -> None:
        if self.is_setting_up and not self._gate.changes.value:
            self._gate.announce()

    def begin(self, control: Control, callers: list[Guest]) -> None:
        """Ends the set-up. The threads that it started come under control."""
        self.settle()
        self.control, self.callers, self.is_setting_up = control, callers, False
        for guest in started[:]:
            if control.controlled and guest.waiting is not None:
                guest.invite(control)
            self.has_unscheduled_threads |= control.controlled and guest.index is None and not guest.is_done
        self._gate.announce()

    def settle(self) -> None:
        """Waits, in real time, until no started thread is at work."""
        began = at_work = monotonic()
        while busy := [guest for guest in started[:] if not _is_waiting(guest) and not guest.is_elsewhere]:
            if monotonic() < began + _MOMENT_SECONDS:
                sleep(0)
                continue
            if _another_thread_runs():
                at_work = monotonic()
            if monotonic() > min(at_work + _ELSEWHERE_SECONDS, began + _SETTLE_SECONDS):
                for guest in busy:
                    guest.is_elsewhere = True
            sleep(_LOOK_SECONDS)

    def nap(self, wait: Wait, usual: float) -> float:
        """How long a thread that runs free may sleep before it asks `is_due`."""
        if self.keeps_real_time:
            return min(0.5, max(0.0, wait.deadline - self.clock.elapsed))
        return backed_off(usual, self._progressed_at, 0.25)

    def is_due(self, guest: Guest, wait: Wait, waited: float) -> bool:
        """Whether the wait of a thread that runs free has timed out."""
        left = wait.deadline - self.clock.elapsed
        if self.keeps_real_time:
            if guest.is_caller:
                self._show_life()
            return left <= 0
        # Real time decides nothing during set-up, or on a virtual clock, unless all else has failed.
        if self.clock.is_virtual or self.is_setting_up:
            left = _HOLD_SECONDS + max(0.0, left) - waited
        if left <= 0:
            return True
        # Twice, since the others move while they are looked at.
        waits = self._all_waits()
        if not waits or waits != self._all_waits():
            return False
        return wait.deadline <= min(other.deadline for other in waits)

    def is_next(self, wait: Wait) -> bool:
        """Whether a wait that the scheduler has timed out is due. A guest may be waiting for a free native thread."""
        if wait.deadline <= self.clock.elapsed:
            return True
        if waits := self._all_waits():
            return wait.deadline <= min(other.deadline for other in waits)
        if monotonic() >= wait.real_deadline:
            return True
        sleep(backed_off(_LOOK_SECONDS, self._progressed_at, 0.03))
        return False

    def _all_waits(self) -> list[Wait]:
        """Empty unless a caller waits, and so does everybody else."""
        callers = [guest for guest in self.callers if not guest.is_done]
        waits = [guest.waiting for guest in callers + started]
        if not callers or not all(wait is not None and wait.is_pending for wait in waits):
            return []
        return [wait for wait in waits if wait is not None]

    def expire(self, wait: Wait) -> bool:
        """Called when the wait is due. False if it should go on after all."""
        if self.keeps_real_time:
            return True
        self.idle_timeouts = self.idle_timeouts + 1 if self._all_waits() else 0
        if self.idle_timeouts:
            self._show_life()  # this count has its own limit
        if self.idle_timeouts == _MAX_IDLE_TIMEOUTS // 2:
            self._long_waits = self._all_waits()
        if self.idle_timeouts > _MAX_IDLE_TIMEOUTS:
            self._leap()
        is_hopeless = wait.deadline == math.inf or self.idle_timeouts > _MAX_IDLE_TIMEOUTS
        # Halfway, so that those who poll have time to see what a native thread has done meanwhile.
        if World.hears_from_outside or is_hopeless or self.idle_timeouts == _MAX_IDLE_TIMEOUTS // 2:
            if self.is_setting_up and self._set_up_control.current_thread() is not None:
                self._set_up_control.wait_while(wait.on.changes, wait.seen, WAITING, timeout=_SETTLE_SECONDS)
            _await_quiet(wait)
            if not wait.is_pending or any(each.waiting and not each.waiting.is_pending for each in self.callers):
                return False
        if is_hopeless and not self.blockages and any(guest.waiting for guest in self.callers):
            self._declare_stuck()
            return False
        if wait.deadline == math.inf:
            return False
        self.clock.skip_to(wait.deadline)
        return True

    def _leap(self) -> None:
        """A long timeout may still be to come behind all that polling. Time goes straight to it."""
        timed = [wait for wait in self._all_waits() if wait in self._long_waits and wait.deadline < math.inf]
        if timed and self.leaps < _MAX_LEAPS:
            first = min(timed, key=lambda wait: wait.deadline)
            self.leaps, self.idle_timeouts = self.leaps + 1, 0
            self.clock.skip_to(first.deadline)
            first.on.announce()

    def note_progress(self) -> None:
        self.idle_timeouts = self.leaps = 0
        self._progressed_at = monotonic()

    def _declare_stuck(self) -> None:
        frames = sys._current_frames()
        waits = [(guest, guest.waiting) for guest in self.callers + started if guest.waiting is not None]
        self.blockages = [self._blockage(guest, wait, frames.get(guest.ident)) for guest, wait in waits]
        for guest, wait in waits:
            if guest.is_caller:
                wait.on.announce()

    def _blockage(self, guest: Guest, wait: Wait, frame: FrameType | None) -> Blockage:
        inside, holder, where = "", wait.on.holder, ""
        while frame is not None and not where:
            code = frame.f_code
            if label := self.label_of(code.co_filename):
                where = f"{label}:{frame.f_lineno}"
            elif not frame.f_globals.get("__name__", "").startswith("ortstress."):
                inside = code.co_qualname
                if inside == "Condition.wait":
                    holder = None  # it waits by taking a lock of its own twice
            frame = frame.f_back
        return Blockage(guest, where, inside, holder, holder is not None and holder.is_done)


def _is_waiting(guest: Guest) -> bool:
    wait = guest.waiting
    return wait is not None and wait.is_pending and not guest.is_dismissed and guest.entered is None


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            state = (task / "stat").read_bytes().rpartition(b") ")[2][:1]
            if state in (b"R", b"D") and int(task.name) != threading.get_native_id():
                return True
    return False


def _await_quiet(wait: Wait) -> None:
    """A native thread that is still at work, as for `run_async`, may yet end the wait."""
    deadline, quiet_looks = monotonic() + _SETTLE_SECONDS, 0
    while wait.is_pending and quiet_looks < 3 and monotonic() < deadline:
        sleep(_LOOK_SECONDS)
        quiet_looks = 0 if _another_thread_runs() else quiet_looks + 1
