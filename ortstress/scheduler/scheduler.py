"""One trial of the scheduler, as Python sees it. core/api.h says what each call does."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from ortstress.model.history import Acquisition, Call, Choice, History, StartedThread, Switch
from ortstress.model.sites import NO_SITE, Site, describe_site, is_named_by_build_id, note_libraries, python_site
from ortstress.model.trial import Schedule
from ortstress.scheduler import libraries
from ortstress.scheduler.binding import api, open_core
from ortstress.scheduler.python_points import start_tracing, stop_tracing

_LOCK_SITE = python_site("taking a guard's lock")
_UNLOCK_SITE = python_site("releasing a guard's lock")
_IS_IN_PYTHON = ctypes.cast(ctypes.pythonapi.PyGILState_Check, c_void_p)
_CHOICE_KINDS = {api.WHO_RUNS: "runs", api.WHO_WAKES: "wakes", api.WHOSE_TIME_IS_UP: "times out"}
_CHOICE_KINDS |= {api.WHO_COMES_BACK: "comes back", api.WHO_TAKES_GIL: "takes the GIL"}
# The scheduler of a process that ends with its trial. Its callback is made here once, since a fork's first is slow.
_owners: list["Scheduler"] = []
_ON_DEADLOCK = ctypes.CFUNCTYPE(None)(lambda: _owners[-1].on_deadlock())


@dataclass(frozen=True)
class OwnProcess:
    """For a trial whose process ends with it. All its waits are the scheduler's, and it skips time."""

    # A cell of shared memory, which is 1 while the trial waits for something outside.
    waits_outside: memoryview
    # For a serial run: the thread of each step, in order.
    sequence: Sequence[int] = ()
    # Every thread that can run does, at once.
    is_parallel: bool = False
    numbers_native_apart: bool = True


class _Lock:
    """A real pthread mutex, so that the core sees its owner as it sees ORT's."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._mutex = (c_int64 * api.LOCK_WORDS)()

    def __enter__(self) -> None:
        self._core.sched_lock(self._mutex, _LOCK_SITE)

    def __exit__(self, *exception: object) -> None:
        self._core.sched_unlock(self._mutex, _UNLOCK_SITE)


class _Event:
    def __init__(self, scheduler: "Scheduler") -> None:
        self._scheduler = scheduler
        self._word = c_int(0)
        self._for_free_threads = threading.Event()

    def set(self) -> None:
        self._for_free_threads.set()
        self._word.value = 1

    def wait(self) -> None:
        self._scheduler.wait_while(self._word, 0, NO_SITE)
        self._for_free_threads.wait()


class Scheduler:
    def __init__(
        self,
        schedule: Schedule,
        survey: bool,
        spin_seconds: float,
        process: OwnProcess | None = None,
        traced_file: str = "",
    ) -> None:
        """Each line of `traced_file` is a point in the program's threads."""
        self.core = open_core()
        self._traced_file = traced_file
        self.controlled = process is None or not process.is_parallel
        # Called on a thread of the core's, while all others stand still. It should end the process.
        self.on_deadlock: Callable[[], None] = lambda: None
        self._threads, self._survey = len(schedule.order), survey
        self._director = threading.get_native_id()
        self._preemptions = (api.preemption * len(schedule.preemptions))()
        for cell, each in zip(self._preemptions, schedule.preemptions, strict=True):
            cell.thread, cell.step, cell.timeouts, at = each.thread, each.step, each.timeouts, each.at
            cell.site, cell.nth, cell.address = at.site, at.nth, at.address
            cell.instructions, cell.passes = at.instructions, at.passes
            if survey:
                cell.walk, cell.stack = (c_int64 * api.MAX_WALK)(), (c_int64 * api.MAX_FRAMES)()
        # Asked for each trial, since importing a module can turn a free-threaded interpreter's GIL on.
        self._has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        # Kept, since the core reads the arrays until the trial ends.
        self._settings = settings = api.trial_settings(
            thread_count=self._threads,
            order=_array(schedule.order),
            preemption_count=len(self._preemptions),
            preemptions=self._preemptions,
            spin_limit_ns=int(spin_seconds * 1e9),
            is_survey=survey,
            is_in_python=_IS_IN_PYTHON,
            has_gil=self._has_gil,
            new_threads_go_first=schedule.new_threads_go_first,
            tears_down_first=schedule.shuts_down_early,
        )
        if schedule.turns is not None:
            settings.follows_turns = True
            settings.turn_count, settings.turns = len(schedule.turns), _array(schedule.turns)
        if schedule.wakes:
            settings.wake_count, settings.wakes = len(schedule.wakes), _array(schedule.wakes)
        if process is not None:
            self._own_process(process)
        self.core.sched_begin(settings)

    def _own_process(self, process: OwnProcess) -> None:
        settings = self._settings
        _owners.append(self)
        settings.owns_process, settings.is_parallel = True, process.is_parallel
        settings.numbers_native_apart = process.numbers_native_apart
        settings.sequence_length, settings.sequence = len(process.sequence), _array(process.sequence)
        settings.on_deadlock = ctypes.cast(_ON_DEADLOCK, c_void_p)
        settings.waits_outside = ctypes.pointer(c_int64.from_buffer(process.waits_outside))
        self.core.sched_release_threads(self.controlled)
        self.core.sched_hook_waits()

    def Lock(self) -> Any:
        return _Lock(self.core) if self.controlled else threading.Lock()

    def Event(self) -> Any:
        return _Event(self)

    @contextlib.contextmanager
    def setting_up(self, held_thread_groups: Sequence[int]) -> Iterator[None]:
        """The calling thread is scheduled meanwhile, and again after the program. Those that it starts always are."""
        self.core.sched_begin_set_up()
        try:
            for group in held_thread_groups:
                self.core.sched_start_held_threads(group)
            yield
        finally:
            self.core.sched_end_set_up(True)

    def wait_while(
        self, word: c_int, value: int, site: Site, timeout: float | None = None, holder: int = -1, flags: int = 0
    ) -> bool:
        """Parks until `word` differs from `value`, or the thread runs free. False if the time ran out first."""
        timeout_ns = -1 if timeout is None else round(max(timeout, 0) * 1e9)
        return bool(self.core.sched_wait_while(ctypes.addressof(word), value, site, timeout_ns, holder, flags))

    def stop_preempting(self) -> None:
        """The preemptions that have not taken place never will."""
        for cell in self._preemptions:
            cell.site = NO_SITE

    def record_of(self, slot: int) -> Any:
        return self.core.sched_record(slot).contents

    def enter(self, thread: int) -> None:
        # Without a GIL this stops every thread, which one that is parked inside Python would hold up.
        if self.controlled:
            start_tracing(self.core.sched_point, self._traced_file)
        self.core.sched_enter(thread)

    def begin_step(self, step: int) -> None:
        self.core.sched_begin_step(step)

    def end_step(self, call: Call) -> None:
        self.core.sched_end_step()
        record = self.record_of(call.thread)
        call.path = record.path
        call.locks_held = record.held_sites[: record.held_count]
        call.sites = _surveyed(record)
        call.last_gil_point, call.locked_gil_point = (
            count - 1 if 0 < count <= len(call.sites) else None
            for count in (record.last_gil_point, record.locked_gil_point)
        )

    def leave(self) -> None:
        self.core.sched_leave()
        # For the same reason, an interpreter without a GIL leaves it on. Its points do nothing in a free thread.
        if self._has_gil:
            stop_tracing()

    def report(self, history: History) -> None:
        self.read_record(history)
        self.core.sched_begin_teardown()

    def read_record(self, history: History) -> None:
        record = self.core.sched_trial_record().contents
        history.control_losses, history.outside_cut_short = record.losses, record.outside_cut_short
        history.digest, history.used_real_time = record.digest, bool(record.used_real_time)
        history.wake_choices = record.wake_choices
        history.switches = [_switch(index, done) for index, done in enumerate(self._preemptions) if done.parked_at]
        if self._survey:
            history.choices = [_choice(made) for made in record.choices[: record.choice_count]]
        for own in map(self.record_of, range(self._threads, self.core.sched_thread_count())):
            if own.began_ns and own.number >= 0 and own.tid != self._director:
                started = StartedThread(own.number, own.tid, own.began_ns, own.ended_ns, own.path, _surveyed(own))
                history.started.append(started)
        if count := record.acquisition_count:
            history.has_all_acquisitions = count < api.MAX_ACQUISITIONS
            for taken in record.acquisitions[:count]:
                history.acquisitions.append(
                    Acquisition(taken.thread, taken.lock, taken.held[: taken.count], taken.site)
                )


def _array(numbers: Sequence[int]) -> Any:
    return (c_int64 * len(numbers))(*numbers)


def _surveyed(record: Any) -> list[Site]:
    sites: list[Site] = record.sites[: min(record.points, api.MAX_SURVEYED)] if record.sites else []
    return sites


def _choice(made: Any) -> Choice:
    return Choice(_CHOICE_KINDS[made.kind], made.taken, made.site, made.possible[: made.count])


def _switch(index: int, done: Any) -> Switch:
    if is_named_by_build_id(done.parked_at):
        note_libraries(libraries.numbered_by_build_id())
    where = describe_site(done.parked_at, [*map(os.path.basename, libraries.attached)])
    switch = Switch(index, where, done.parked_ns, done.resumed_ns, done.parked_at, could_wait=bool(done.could_wait))
    if done.walk:
        switch.walk = done.walk[: min(done.walked, api.MAX_WALK)]
        switch.stack = [site for site in done.stack[: api.MAX_FRAMES] if site]
    return switch
