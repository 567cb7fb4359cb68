"""Points in the user's code, through a trace function, so that the code runs as it was written.

Each line is a point. Tracing instructions is several times slower, so it is done only in a full survey, and in the
functions where the schedule has a preemption within a line.
"""

import functools
from collections import Counter
from collections.abc import Callable
from time import monotonic_ns
from types import CodeType, FrameType
from typing import Any

from ortstress.data.sites import Site
from ortstress.data.trial import Schedule
from ortstress.scheduler.python_sites import Sites, sites_of
from ortstress.worker.code.guests import Guest, stop_instruction_events
from ortstress.worker.code.sharing import Survey
from ortstress.worker.code.touches import paths_by_line
from ortstress.worker.code.trace_function import set_trace

TraceFunction = Callable[[FrameType, str, Any], Any]
# A `while` loop lets the others run after this many rounds, since it may be waiting for one of them.
_ROUNDS_OF_A_WAITING_LOOP = 50
_ROUNDS_OF_A_WORKING_LOOP = 100_000
_YIELD_SECONDS = 1e-6
# About 100 MB of them.
_MAX_TRAIL = 1_000_000


class Tracer:
    """For one life of the state. Without a schedule it makes no points, and only keeps loops from spinning."""

    def __init__(self, label_of: Callable[[str], str | None], schedule: Schedule | None, survey: Survey | None) -> None:
        # When each line began, and in which thread.
        self.trail: list[tuple[int, Guest, Site]] = []
        self.guests: set[Guest] = set()
        self._label_of = label_of
        self._makes_points = schedule is not None
        self._scheduled = {preemption.at.site for preemption in schedule.preemptions} if schedule else set()
        self._survey = survey
        # By id: the code, so that the id stays its own, its sites, and whether to trace within lines.
        self._functions: dict[int, tuple[CodeType, Sites | None, bool]] = {}

    def start(self, guest: Guest, frame: FrameType | None = None) -> None:
        self.guests.add(guest)
        on_call = self._trace_function(guest)
        if self._makes_points:
            _allow_instruction_events()
        set_trace(on_call)
        while frame is not None:
            if frame.f_code.co_name != "<module>":
                frame.f_trace = on_call(frame, "call", None)
            frame = frame.f_back

    def _trace_function(self, guest: Guest) -> TraceFunction:
        functions, rounds = self._functions, Counter[Site]()
        # A thread that stood still inside an import would block the others on Python's own import lock.
        imports = 0

        def on_import(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal imports
            imports -= event == "return"
            return on_import

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal imports
            code = frame.f_code
            if code.co_name == "<module>":
                imports += 1
                return on_import
            _, sites, within_lines = functions.get(id(code)) or self._meet(code)
            if sites is None or imports:
                return None
            on_event = self._making_points(guest, sites, rounds)
            if self._survey is not None:
                on_event = _surveying(self._survey, guest, code, sites, on_event)
            frame.f_trace, frame.f_trace_opcodes = on_event, within_lines
            return on_event

        return on_call

    def _meet(self, code: CodeType) -> tuple[CodeType, Sites | None, bool]:
        label = self._label_of(code.co_filename)
        sites = None if label is None else sites_of(code, label)
        if sites is None or not (self._makes_points or sites.loops):
            self._functions[id(code)] = code, None, False
        else:
            is_surveyed = self._survey is not None and self._survey.within_lines
            within_lines = is_surveyed or not self._scheduled.isdisjoint(sites.by_offset.values())
            self._functions[id(code)] = code, sites, within_lines
        return self._functions[id(code)]

    def _making_points(self, guest: Guest, sites: Sites, rounds: Counter[Site]) -> TraceFunction:
        trail, scheduled, makes_points = self.trail, self._scheduled, self._makes_points

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            if event == "line" and (site := sites.by_line.get(line := frame.f_lineno)) is not None:
                if line in sites.loops:
                    _count_round(guest, rounds, site, sites.loops[line])
                if makes_points:
                    guest.world.control.point(site)
                    if len(trail) < _MAX_TRAIL:
                        trail.append((monotonic_ns(), guest, site))
            elif event == "opcode" and (site := sites.by_offset.get(frame.f_lasti)) in scheduled:
                guest.world.control.point(site)
            return on_event

        return on_event


def _surveying(survey: Survey, guest: Guest, code: CodeType, sites: Sites, make_points: TraceFunction) -> TraceFunction:
    walk, onlooker, paths = survey.walk_of(guest), survey.onlooker, paths_by_line(code.co_filename, code)
    visit = 0

    def on_event(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal visit
        if event == "line" and (site := sites.by_line.get(line := frame.f_lineno)) is not None:
            make_points(frame, event, argument)
            visit = walk.begin_line(site, onlooker.touches(frame, paths[line]))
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


def _count_round(guest: Guest, rounds: Counter[Site], site: Site, only_waits: bool) -> None:
    rounds[site] += 1
    if rounds[site] % (_ROUNDS_OF_A_WAITING_LOOP if only_waits else _ROUNDS_OF_A_WORKING_LOOP) == 0:
        try:
            guest.sleep(_YIELD_SECONDS)
        except BaseException:
            stop_instruction_events()  # Python ends the tracing of a thread whose trace function raises
            raise
