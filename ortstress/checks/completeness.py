"""A run inside a window is in its trace once and whole, and a run outside is absent.

Intervals are closed, so equal times overlap. A run that overlaps an edge may be cut off, which is
counted, and is a finding only under `drain`. A run that failed may have left any part of itself.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from ortstress.checks.evidence import CutOff, Evidence, GaveUp, Remark, Shape, Symptom
from ortstress.checks.shapes import Recorded, difference, expected_shape, recorded_runs
from ortstress.model.history import Call, Transition, Window
from ortstress.profiling.trace import MODEL_RUN

# ORT truncates to microseconds, once for a span's start and once for the trace's.
_SLACK_NS = 2000
_CLOCK_WAS_SET = GaveUp(
    "trace completeness",
    "the wall clock was set while a window was open, so its trace was not matched with its runs. "
    "Run again while nothing steps the clock.",
)
_UNSTEADY_EVENTS = GaveUp(
    "trace completeness",
    "the model's events differ between serial runs, so only whole runs were counted, not their nodes. "
    "Give inputs that take the same branches every time.",
)


def check_completeness(evidence: Evidence) -> Iterator[Remark]:
    for window in evidence.history.windows:
        if window.path not in evidence.traces:
            continue
        if evidence.history.wall_offset is None:
            yield _CLOCK_WAS_SET
            continue
        expectation = evidence.expectations.get(window.session)
        if expectation is not None and (not expectation.shapes or None in expectation.shapes):
            yield _UNSTEADY_EVENTS
        comparison = _Comparison(evidence, window)
        yield from comparison.symptoms
        yield CutOff(comparison.cut_off)


class _Comparison:
    """One window's trace against the calls that its session took."""

    def __init__(self, evidence: Evidence, window: Window) -> None:
        self._evidence = evidence
        self._plan = evidence.plan.sessions[window.session]
        calls = [call for call in evidence.history.calls if call.instance == window.instance]
        self._runs = [call for call in calls if call.traits.runs]
        self._opening = _call_around(calls, window.opening, -math.inf)
        self._ending = _call_around(calls, next(iter(window.endings), None), math.inf)
        self._origin = window.clock - (evidence.history.wall_offset or 0)
        self.symptoms: list[Symptom] = []
        self.cut_off = 0
        recorded = [
            run for run in recorded_runs(evidence.traces[window.path]) if self._time(run) >= evidence.history.begin
        ]
        found = self._attribute(recorded)
        spread = self._plan.parallel or any(call.traits.is_async for call in self._runs)
        for call in self._runs:
            if not call.traits.is_async and not call.error:
                self._judge_run(call, found.get(id(call)))
        if spread and not self.symptoms:
            self._judge_totals(recorded, found)

    def _time(self, run: Recorded) -> float:
        return self._origin + run.at * 1000

    def _is_inside(self, call: Call) -> bool:
        return self._opening[1] < call.begin and call.end < self._ending[0]

    def _is_outside(self, call: Call) -> bool:
        return call.end < self._opening[0] or call.begin > self._ending[1]

    def _report(self, call: Call | None, cause: str, message: str) -> None:
        place = (call.thread, call.step) if call else (None, None)
        self.symptoms.append(Symptom("trace_incomplete", cause, message, *place))

    def _attribute(self, recorded: list[Recorded]) -> dict[int, Shape]:
        """By id of the call. What pool threads recorded belongs to no call in particular."""
        by_tid: dict[int, list[Call]] = defaultdict(list)
        for call in sorted(self._runs, key=lambda call: call.begin):
            if not call.traits.is_async:
                by_tid[call.tid].append(call)
        begins = {tid: [call.begin for call in calls] for tid, calls in by_tid.items()}
        found: dict[int, Shape] = {}
        has_async = any(call.traits.is_async for call in self._runs)
        for run in recorded:
            time = self._time(run)
            place = bisect.bisect(begins.get(run.tid, ()), time + _SLACK_NS) - 1
            maker = by_tid[run.tid][place] if place >= 0 else None
            if maker is None or time > maker.end + _SLACK_NS:
                if MODEL_RUN in run.shape and not has_async:
                    self._report(None, "stray", "the trace holds a run that no call made while its window was open")
            elif self._is_outside(maker):
                self._report(maker, "outside", "a run wholly outside the window is in its trace")
            elif id(maker) in found:
                self._report(maker, "twice", "a run is in the trace more than once")
            else:
                found[id(maker)] = run.shape
        return found

    def _judge_run(self, call: Call, shape: Shape | None) -> None:
        if shape is None:
            if self._is_inside(call):
                self._report(call, "absent", "a run wholly inside the window is missing from its trace")
            return
        # Under ORT_PARALLEL the kernels are on other threads, and the totals cover them.
        expected = None if self._plan.parallel else expected_shape(self._evidence, call)
        if MODEL_RUN in shape and expected in (None, shape):
            return
        detail = difference(shape, expected, expected) if expected else f"{MODEL_RUN} missing"
        if self._is_inside(call):
            self._report(call, "partial", f"a run wholly inside the window is not whole in its trace: {detail}")
        else:
            self._count_cut(call, detail)

    def _count_cut(self, call: Call | None, detail: str) -> None:
        self.cut_off += 1
        if self._plan.guard == "drain":
            self._report(call, "cut off", f"guard drain let the window's edge cut a run off: {detail}")

    def _judge_totals(self, recorded: list[Recorded], found: dict[int, Shape]) -> None:
        shapes = [(call, expected_shape(self._evidence, call)) for call in self._runs if not self._is_outside(call)]
        only_runs = any(shape is None for _, shape in shapes)
        total: Shape = Counter()
        for run in recorded:
            total.update({MODEL_RUN: run.shape[MODEL_RUN]} if only_runs else run.shape)
        # What must be there; with what may be there uncut; with what an edge may have cut.
        least: Shape = Counter()
        uncut: Shape = Counter()
        most: Shape = Counter()
        for call, shape in shapes:
            whole = Counter({MODEL_RUN: 1}) if only_runs else shape
            certain = not call.error and (self._is_inside(call) or MODEL_RUN in found.get(id(call), ()))
            most.update(whole)
            if certain:
                least.update(whole)
            if certain or call.error or call.traits.is_async:
                uncut.update(whole)
        if detail := difference(total, least, most):
            self._report(None, "totals", f"the trace's events do not add up to the runs in its window: {detail}")
        elif detail := difference(total, least, uncut):
            self._count_cut(None, detail)


def _call_around(calls: list[Call], change: Transition | None, otherwise: float) -> tuple[float, float]:
    """What the caller could see of an edge: the whole call that made it."""
    for call in calls:
        if change and call.thread == change.thread and call.begin <= change.begin <= call.end:
            return call.begin, call.end
    return otherwise, otherwise
