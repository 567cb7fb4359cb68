"""Records the moves of a trial, in the order in which its threads make them, with what each reads and writes."""

import functools
import linecache
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from ortstress.adapters.world import OURS, Sync, UserThread, here, world
from ortstress.model.moves import NEW_TURN, Moves
from ortstress.model.sites import STEP_ENTRY, TAKING_GIL, Site
from ortstress.scheduler.binding import api
from ortstress.scheduler.python_sites import Sites
from ortstress.scheduler.scheduler import Scheduler
from ortstress.targets.points.conflicts import Noted, analyse
from ortstress.targets.points.footprints import LIBRARY_STATE, Footprint, Footprints, merged
from ortstress.targets.points.operands import instructions_of

TraceFunction = Callable[[FrameType, str, Any], Any]
_MOST_MOVES = 20_000
_TOO_LONG = f"its calls take more than {_MOST_MOVES:,} steps, or switch threads thousands of times"
# The parts of a lock that each use writes. A release matters only to a thread that tries, since the others wait for it.
_PARTS_OF_A_LOCK = {
    Sync.WAITS: ("taken",),
    Sync.TAKES: ("taken",),
    Sync.TRIES: ("taken", "released"),
    Sync.RELEASES: ("released",),
}


@dataclass
class _Frame:
    # Of the instruction or the library call that is under way. It goes on after a wait, and after a callback.
    footprint: Footprint = field(default_factory=dict)
    is_library: bool = False


@dataclass
class _Thread:
    frames: list[_Frame]
    step: int = 0
    site: Site = STEP_ENTRY
    visits: Counter[tuple[int, Site]] = field(default_factory=Counter)


class Recorder:
    def __init__(self, scheduler: Scheduler, callers: int) -> None:
        self.is_recording = True
        self._core = scheduler.core
        self._record = scheduler.core.sched_trial_record().contents
        self._callers = callers
        self._footprints = Footprints()
        self._threads: dict[int, _Thread] = {}
        # Of the started threads, by number.
        self._slots: dict[int, int] = {}
        self._noted: list[Noted] = []
        self._choices_read = 0
        self._doubt = ""
        # Locks call the recorder while their thread is traced, and what it calls then is no part of the trial.
        self._is_busy = False
        world.on_sync = self._note_sync

    def _thread(self, slot: int) -> _Thread:
        """By slot, since a thread that the set-up starts has no number yet."""
        if slot not in self._threads:
            # A started thread begins in a library, as a pool's does, and comes back there between its jobs.
            bottom = _Frame() if slot < self._callers else _Frame(self._footprints.handed_over)
            self._threads[slot] = _Thread([bottom])
        return self._threads[slot]

    def _is_for(self, thread: UserThread | None) -> bool:
        if not self.is_recording or world.is_setting_up or thread is None:
            return False
        if self._choices_read != self._record.choice_count:
            self._read_choices()
        self._footprints.thread = thread.record.number
        if self.is_recording and not (self._noted and self._noted[-1].thread == thread.record.number):
            self._give_up("a thread ran your code without having the turn")
        return self.is_recording

    def _give_up(self, reason: str) -> None:
        self._doubt, self.is_recording = reason, False

    def _read_choices(self) -> None:
        """Those since the last move. Each shows a thread going on inside a call, where it passes no line."""
        for made in self._record.choices[self._choices_read : self._record.choice_count]:
            own = 1 << min(made.taken, api.LAST_THREAD_BIT)
            if made.python_threads >> api.LAST_THREAD_BIT:
                self._give_up(f"it has more than {api.LAST_THREAD_BIT} threads")
            elif made.kind == api.WHO_TAKES_GIL:
                self._begin(made.taken, TAKING_GIL, made.python_threads)
            elif made.kind == api.WHO_RUNS and made.python_threads & own:
                self._begin(made.taken, None, made.python_threads & ~own)
        self._choices_read = self._record.choice_count
        if self._choices_read == api.MAX_CHOICES:
            self._give_up(_TOO_LONG)

    def _begin(self, number: int, site: Site | None, others: int) -> None:
        """At a point, or else with a new turn."""
        if number >= self._callers and number not in self._slots:
            self._slots = {each.record.number: each.slot for each in world.started}
        self._is_busy = True
        thread, nth = self._thread(self._slots.get(number, number)), NEW_TURN
        if site is not None:
            thread.site, nth = site, thread.visits[thread.step, site]
            thread.visits[thread.step, site] += 1
        self._noted.append(Noted(number, thread.step, thread.site, nth, others, dict(thread.frames[-1].footprint)))
        self._is_busy = False
        if len(self._noted) == _MOST_MOVES:
            self._give_up(_TOO_LONG)

    def arrive(self, thread: UserThread, site: Site) -> None:
        """Just before the scheduler is told of that point."""
        if self._is_for(thread):
            self._begin(thread.record.number, site, self._core.sched_python_threads_in_line())

    def _touch(self, thread: UserThread, frame: _Frame, footprint: Footprint) -> None:
        frame.footprint = footprint
        if footprint and self._is_for(thread):
            merged(self._noted[-1].footprint, footprint)

    def begin_step(self, thread: UserThread, step: int) -> None:
        if self._is_for(thread):
            own = self._thread(thread.slot)
            own.step, own.frames[-1].footprint = step, {}

    def note_call(self, thread: UserThread, function: Any) -> None:
        """A step's function may be a library's, and then no line of the user's shows what it touches."""
        if self._is_for(thread):
            self._touch(thread, self._thread(thread.slot).frames[-1], self._footprints.of_call(function, []))

    def note_result(self, thread: UserThread, value: Any) -> None:
        if self._is_for(thread):
            self._touch(thread, _Frame(), self._footprints.of_reading(value))

    def _note_sync(self, how: Sync, subject: Any) -> None:
        if not self._is_for(here.thread):
            return
        move = self._noted[-1]
        if how is Sync.STARTS:
            move.starts += (subject.record.number,)
            return
        self._footprints.keep(subject)
        move.footprint |= {(id(subject), part): True for part in _PARTS_OF_A_LOCK[how]}
        move.takes += (id(subject),) * (how is Sync.TAKES)
        move.releases += (id(subject),) * (how is Sync.RELEASES)

    def in_users_frame(self, thread: UserThread, code: CodeType, sites: Sites, points: TraceFunction) -> TraceFunction:
        instructions, frames, own = instructions_of(code), self._thread(thread.slot).frames, _Frame()
        if instructions is None:
            self._give_up("the bytecode of this Python is not understood")
            return points
        frames.append(own)
        self._footprints.has_finalizers |= _uses_weak_references(code.co_filename)

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if not self.is_recording:
                return points(frame, event, argument)
            if event == "return":
                self._leave(thread, frames)
            elif event != "exception":
                if before := own.footprint:
                    self._is_for(thread)  # what it did until now still belongs to the last instruction
                    own.footprint = {}
                site = sites.by_line.get(frame.f_lineno) if event == "line" else sites.by_offset.get(frame.f_lasti)
                if site is not None:
                    self.arrive(thread, site)
                points(frame, event, argument)
                if event == "opcode" and not world.is_setting_up:
                    self._footprints.thread = thread.record.number
                    self._touch(
                        thread, own, self._footprints.of_instruction(frame, instructions[frame.f_lasti], before)
                    )
            return on_event

        return on_event

    def in_other_frame(self, thread: UserThread, frame: FrameType) -> TraceFunction | None:
        code = frame.f_code
        if not self.is_recording or self._is_busy or code.co_filename.startswith(OURS):
            return None
        self._is_for(thread)
        frames, module = self._thread(thread.slot).frames, str(frame.f_globals.get("__name__", ""))
        if frames[-1].is_library:
            if LIBRARY_STATE not in frames[-1].footprint:
                self._footprints.note_library(module, code.co_name, frames[-1].footprint)
                self._touch(thread, frames[-1], frames[-1].footprint)
            return None
        frames.append(_Frame(is_library=True))
        self._touch(thread, frames[-1], self._footprints.of_library_call(module, code.co_name, frame.f_locals.values()))

        def on_return(frame: FrameType, event: str, argument: object) -> Any:
            if event == "return":
                self._leave(thread, frames)
            return on_return

        frame.f_trace_lines = False
        return on_return

    def _leave(self, thread: UserThread, frames: list[_Frame]) -> None:
        self._is_for(thread)
        frames.pop()
        self._touch(thread, frames[-1], frames[-1].footprint)

    def stop(self) -> None:
        if self.is_recording:
            self._read_choices()
        if self._record.open_ended_waits:
            self._doubt = self._doubt or "it sleeps, or waits for a timeout, an event loop or another process"
        if self._footprints.has_finalizers:
            self._doubt = self._doubt or "it depends on when objects are freed"
        self.is_recording = False

    def moves(self) -> Moves:
        return Moves(*analyse(self._noted), sorted(self._footprints.libraries), self._doubt)


@functools.cache
def _uses_weak_references(file: str) -> bool:
    return any("import" in line and "weakref" in line for line in linecache.getlines(file))
