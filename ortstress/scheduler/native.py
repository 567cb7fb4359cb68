"""The scheduler, over the C core."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_int, c_int64, c_void_p
from typing import Any

from ortstress.data.history import Acquisition, Call, History, StartedThread, Switch
from ortstress.data.sites import NO_SITE, Site, describe_site
from ortstress.data.trial import Schedule
from ortstress.scheduler import libraries
from ortstress.scheduler.binding import (
    MAX_ACQUISITIONS,
    MAX_FRAMES,
    MAX_SURVEYED,
    MAX_WALK,
    CoreAcquisition,
    CorePreemption,
    StepRecord,
    open_core,
)
from ortstress.scheduler.control import LOCK_SITE, UNLOCK_SITE
from ortstress.scheduler.python_points import start_tracing, stop_tracing

_CHECK_GIL = ctypes.cast(ctypes.pythonapi.PyGILState_Check, c_void_p)
# A timeout must fit the core's clock, with room to add to it.
_LONGEST_TIMEOUT_NS = 1 << 52


class _Lock:
    """A real pthread mutex, so that the core sees its owner as it sees ORT's."""

    def __init__(self, core: ctypes.CDLL) -> None:
        self._core = core
        self._mutex = (c_int64 * 5)()

    def __enter__(self) -> None:
        self._core.sched_lock(self._mutex, LOCK_SITE)

    def __exit__(self, *exception: object) -> None:
        self._core.sched_unlock(self._mutex, UNLOCK_SITE)


class _Event:
    def __init__(self, control: "NativeControl") -> None:
        self._control = control
        self._word = c_int(0)
        self._for_free_threads = threading.Event()

    def set(self) -> None:
        self._for_free_threads.set()
        self._word.value = 1

    def wait(self) -> None:
        self._control.wait_while(self._word, 0, NO_SITE)
        self._for_free_threads.wait()


class NativeControl:
    controlled = True

    def __init__(self, schedule: Schedule, survey: bool, spin_seconds: float) -> None:
        self._core = open_core()
        self._threads = len(schedule.order)
        self._preemptions = (CorePreemption * len(schedule.preemptions))(
            *(
                CorePreemption(p.thread, p.step, p.at.site, p.at.nth, p.at.address, p.at.instructions, p.at.passes)
                for p in schedule.preemptions
            )
        )
        if survey:
            for preemption in self._preemptions:
                preemption.walk, preemption.stack = (c_int64 * MAX_WALK)(), (c_int64 * MAX_FRAMES)()
        order = (c_int64 * self._threads)(*schedule.order)
        # Asked for each trial, since importing a module can turn a free-threaded interpreter's GIL on.
        self._has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        gil = _CHECK_GIL if self._has_gil else None
        spin_ns = int(spin_seconds * 1e9)
        self._core.sched_begin(len(order), order, self._preemptions, len(self._preemptions), spin_ns, gil, survey)

    def Lock(self) -> Any:
        return _Lock(self._core)

    def Event(self) -> Any:
        return _Event(self)

    @contextlib.contextmanager
    def setting_up(self, held_thread_groups: Sequence[int], tears_down: bool) -> Iterator[None]:
        """Makes the calling thread an actor meanwhile, so that the native threads which it starts are adopted.

        With `tears_down`, it becomes one again in `report`, and those threads never run free.
        """
        self._core.sched_begin_set_up()
        try:
            for group in held_thread_groups:
                self._core.sched_start_held_threads(group)
            yield
        finally:
            self._core.sched_end_set_up(tears_down)

    def point(self, site: Site) -> None:
        self._core.sched_point(site)

    def wait_while(
        self, word: c_int, value: int, site: Site, *, timeout: float | None = None, holder: c_int | None = None
    ) -> bool:
        timeout_ns = -1 if timeout is None else int(min(max(timeout, 0) * 1e9, _LONGEST_TIMEOUT_NS))
        holder_address = None if holder is None else ctypes.addressof(holder)
        return bool(self._core.sched_wait_while(ctypes.addressof(word), value, site, timeout_ns, holder_address))

    def current_thread(self) -> int | None:
        index: int = self._core.sched_current()
        return None if index < 0 else index

    def adopt(self) -> int | None:
        index: int = self._core.sched_adopt()
        return None if index < 0 else index

    def cancel(self, thread: int) -> None:
        self._core.sched_cancel(thread)

    def enter(self, thread: int) -> None:
        # Without a GIL this stops every thread, which one that is parked inside Python would hold up.
        start_tracing(self._core.sched_point)
        self._core.sched_enter(thread)

    def begin_step(self, thread: int, step: int) -> None:
        self._core.sched_begin_step(step)

    def end_step(self, call: Call) -> None:
        self._core.sched_end_step()
        record = self._record(call.thread)
        call.path = record.path
        call.locks_held = record.held_sites[: record.held_count]
        call.sites = _surveyed(record)

    def leave(self) -> None:
        self._core.sched_leave()
        # For the same reason, an interpreter without a GIL leaves it on. Its points do nothing in a free thread.
        if self._has_gil:
            stop_tracing()

    def report(self, history: History) -> None:
        history.lapses = self._core.sched_lapses()
        history.switches = [_switch(index, done) for index, done in enumerate(self._preemptions) if done.parked_at]
        for thread in range(self._threads, self._core.sched_actor_count()):
            record = self._record(thread)
            if record.began_ns and record.tid != threading.get_native_id():  # not the set-up's own place
                started = StartedThread(thread, record.tid, record.began_ns, record.ended_ns, record.path)
                started.sites = _surveyed(record)
                history.started.append(started)
        count = c_int64.in_dll(self._core, "sched_acquisition_count").value
        if count:
            history.has_all_acquisitions = count < MAX_ACQUISITIONS
            for taken in (CoreAcquisition * MAX_ACQUISITIONS).in_dll(self._core, "sched_acquisitions")[:count]:
                held = taken.held[: taken.count]
                history.acquisitions.append(Acquisition(taken.thread, taken.lock, held, taken.site))
        self._core.sched_begin_teardown()

    def _record(self, thread: int) -> StepRecord:
        record: StepRecord = self._core.sched_record(thread).contents
        return record


def _surveyed(record: StepRecord) -> list[Site]:
    sites: list[Site] = record.sites[: min(record.points, MAX_SURVEYED)] if record.sites else []
    return sites


def _switch(index: int, done: CorePreemption) -> Switch:
    where = describe_site(done.parked_at, [*map(os.path.basename, libraries.attached)])
    switch = Switch(index, where, done.parked_ns, done.resumed_ns, site=done.parked_at)
    if done.walk:
        switch.walk = done.walk[: min(done.walked, MAX_WALK)]
        switch.stack = [site for site in done.stack[:MAX_FRAMES] if site]
    return switch
