"""Points in the user's code, through a trace function, so that the code runs as it was written.

Each line is a point. Tracing instructions is several times slower, so it is done only in a full survey, and in the
functions where the schedule has a preemption within a line.
"""

import functools
from array import array
from collections import Counter
from collections.abc import Callable
from time import monotonic_ns
from types import CodeType, FrameType
from typing import Any

from ortstress.adapters.attempts import current_call
from ortstress.adapters.world import UserThread, world
from ortstress.model.sites import Site
from ortstress.model.trial import Schedule
from ortstress.scheduler.binding import api
from ortstress.scheduler.python_sites import Sites, functions_in, is_known, sites_of
from ortstress.targets.accesses.log import AccessLog
from ortstress.targets.points.recorder import Recorder, TraceFunction
from ortstress.targets.points.sharing import Survey
from ortstress.targets.points.touches import WRITE, paths_by_line
from ortstress.targets.points.trace_function import set_trace

# A `while` loop lets the others run after this many rounds, since it may be waiting for one of them.
_ROUNDS_OF_A_WAITING_LOOP = 50
_ROUNDS_OF_A_WORKING_LOOP = 100_000
_YIELD_SECONDS = 1e-6
# Three for each line.
_MAX_TRAIL_NUMBERS = 3_000_000

# The functions whose sites this process has had to find, with their labels.
newly_met: list[tuple[str, CodeType]] = []


class Tracer:
    """Without a schedule it makes no points, and only keeps loops from spinning."""

    def __init__(
        self,
        label_of: Callable[[str], str | None],
        schedule: Schedule | None,
        survey: Survey | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        # For each line: when it began, the number of its thread, and its site.
        self.trail = array("q")
        self._label_of = label_of
        self._has_schedule = schedule is not None
        self._scheduled = {preemption.at.site for preemption in schedule.preemptions} if schedule else set()
        self.survey = survey
        self.recorder = recorder
        self.access_log: AccessLog | None = None
        # By id: the code, so that the id stays its own, its sites, and whether to trace within lines.
        self._functions: dict[int, tuple[CodeType, Sites | None, bool]] = {}

    def start(self, thread: UserThread, makes_points: bool = True) -> None:
        if self._has_schedule:
            _allow_instruction_events()
        set_trace(self._trace_function(thread, makes_points and self._has_schedule))

    def hand_over(self, thread: UserThread, site: Site, loop: int) -> None:
        """A point, since the order in which results reach a loop is the order in which its tasks go on."""
        if self.survey is not None:
            self.survey.walk_of(thread).begin_line(site, {(loop, "what reaches the loop"): WRITE})
            self.survey.walk_of(thread).offer_gil()
        self.point(thread, site)

    def point(self, thread: UserThread, site: Site) -> None:
        """One that is at no line of the user's."""
        if self.recorder is not None:
            self.recorder.arrive(thread, site)
        thread.scheduler.core.sched_point(site)

    def _trace_function(self, thread: UserThread, makes_points: bool) -> TraceFunction:
        functions, rounds = self._functions, Counter[Site]()
        recorder = self.recorder if makes_points else None
        # An import runs once, whoever asks for it, so its lines race with nothing.
        imports = 0

        def on_import(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal imports
            imports -= event == "return"
            return on_import

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal imports
            code = frame.f_code
            if code.co_name == "<module>" and not self._is_run_by_users_code(frame):
                imports += 1
                frame.f_trace_lines = False
                return on_import
            _, sites, within_lines = functions.get(id(code)) or self._meet(code, self._label_of(code.co_filename))
            if sites is None or imports or not (makes_points or sites.loops):
                return None if recorder is None or imports else recorder.in_other_frame(thread, frame)
            on_event = self._making_points(thread, sites, rounds, makes_points)
            if self.survey is not None and makes_points:
                on_event = _surveying(self.survey, thread, code, sites, on_event)
            if recorder is not None and recorder.is_recording:
                on_event, within_lines = recorder.in_users_frame(thread, code, sites, on_event), True
            if self.access_log is not None and makes_points and not world.is_setting_up:
                on_event = self.access_log.following(on_event, lambda: _party_of(thread), lambda: len(self.trail) - 3)
            frame.f_trace, frame.f_trace_opcodes = on_event, within_lines and makes_points
            return on_event

        return on_call

    def _is_run_by_users_code(self, frame: FrameType) -> bool:
        """By `exec` or `eval`. That code is theirs too, with the functions that it defines."""
        caller, code = frame.f_back, frame.f_code
        if caller is None:
            return False
        known = self._functions.get(id(caller.f_code))
        if not (known and known[1]) and self._label_of(caller.f_code.co_filename) is None:
            return False
        if id(code) not in self._functions:
            for each in (code, *functions_in(code)):
                self._meet(each, self._label_of(code.co_filename) or code.co_filename.rpartition("/")[2])
        return True

    def _meet(self, code: CodeType, label: str | None) -> tuple[CodeType, Sites | None, bool]:
        if label is None:
            self._functions[id(code)] = code, None, False
            return self._functions[id(code)]
        if not is_known(code):
            newly_met.append((label, code))
        sites, is_surveyed = sites_of(code, label), self.survey is not None and self.survey.within_lines
        self._functions[id(code)] = code, sites, is_surveyed or not self._scheduled.isdisjoint(sites.by_offset.values())
        return self._functions[id(code)]

    def _making_points(
        self, thread: UserThread, sites: Sites, rounds: Counter[Site], makes_points: bool
    ) -> TraceFunction:
        trail, scheduled, point = self.trail, self._scheduled, thread.scheduler.core.sched_point

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if event == "line" and (site := sites.by_line.get(line := frame.f_lineno)) is not None:
                if line in sites.loops:
                    _count_round(thread, rounds, site, sites.loops[line])
                if makes_points:
                    point(site)
                    if len(trail) < _MAX_TRAIL_NUMBERS and not world.is_setting_up:
                        trail.extend((monotonic_ns(), _column_of(thread), site))
            elif event == "opcode" and (site := sites.by_offset.get(frame.f_lasti)) in scheduled:
                point(site)
            return on_event

        return on_event


def _column_of(thread: UserThread) -> int:
    """The lines of a call's task are shown as that call's, and not as the loop's."""
    call = current_call() if thread.runs_loop else None
    return int((call.caller if call else thread).record.number)


def _party_of(thread: UserThread) -> UserThread:
    call = current_call()
    return call.caller if call else thread


def _surveying(
    survey: Survey, thread: UserThread, code: CodeType, sites: Sites, make_points: TraceFunction
) -> TraceFunction:
    walk, tracker, paths = survey.walk_of(thread), survey.tracker, paths_by_line(code.co_filename, code)
    visit = 0

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal visit
        if event == "line" and (site := sites.by_line.get(line := frame.f_lineno)) is not None:
            make_points(frame, event, argument)
            visit = walk.begin_line(site, tracker.touches(frame, paths[line]))
        elif event == "opcode":
            if (site := sites.by_offset.get(frame.f_lasti)) is not None:
                make_points(frame, event, argument)
                walk.note_stop(site, visit)
            if frame.f_lasti in sites.offers_gil:
                walk.offer_gil()
        return on_event

    walk.offer_gil()
    return on_event


@functools.cache
def _allow_instruction_events() -> None:
    """Python 3.12 sends none unless some frame has asked for them before tracing began. This one never runs."""
    idle: Any = (None for _ in ())
    idle.gi_frame.f_trace_opcodes = True


def _count_round(thread: UserThread, rounds: Counter[Site], site: Site, only_waits: bool) -> None:
    rounds[site] += 1
    if rounds[site] % (_ROUNDS_OF_A_WAITING_LOOP if only_waits else _ROUNDS_OF_A_WORKING_LOOP) == 0:
        thread.sleep(_YIELD_SECONDS, api.YIELDS)
