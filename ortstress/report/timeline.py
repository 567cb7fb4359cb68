"""A trial's steps, windows, preemptions and ORT events on one clock, for the HTML report and for Perfetto."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.explain.interleaving import step_text
from ortstress.model.history import Call
from ortstress.model.trial import Position

# More would make the report slow to open, and show nothing new.
_MAX_STEPS = 600
_MAX_EVENTS = 5000


@dataclass(frozen=True)
class Span:
    # "step", "idle", "failed", "started", "preempted", "window" or "ort"
    kind: str
    lane: str
    name: str
    # Microseconds from the first step.
    start: float
    length: float

    @property
    def end(self) -> float:
        return self.start + self.length


@dataclass
class Timeline:
    title: str
    finding: Finding | None
    spans: list[Span] = field(default_factory=list)

    @property
    def lanes(self) -> list[str]:
        return list(dict.fromkeys(span.lane for span in self.spans))


# A span's kind, lane and name, then its begin and end in monotonic nanoseconds.
_Stretch = tuple[str, str, str, float, float]


def timeline_of(outcome: Outcome, finding: Finding | None) -> Timeline:
    timeline = Timeline(_title(outcome, finding), finding)
    calls = sorted((call for call in outcome.history.calls if call.thread >= 0), key=lambda call: call.begin)
    calls = calls[:_MAX_STEPS]
    if not calls:
        return timeline
    origin, last = calls[0].begin, max(call.end for call in calls)
    stretches = [
        *_steps(outcome, calls, finding),
        *_started_threads(outcome, last),
        *_preemptions(outcome),
        *_windows(outcome, calls, origin, last),
    ]
    for kind, lane, name, begin, end in stretches:
        begin, end = max(begin, origin), min(end, last)
        if begin <= end:
            timeline.spans.append(Span(kind, lane, name, (begin - origin) / 1000, (end - begin) / 1000))
    return timeline


def _title(outcome: Outcome, finding: Finding | None) -> str:
    if finding is not None:
        title = finding.kind
    else:
        title = "A busy trial" if outcome.trial.schedule is None else "A trial under a schedule"
    label = outcome.subject.variant.label
    return f"{title} ({label})" if label else title


def _steps(outcome: Outcome, calls: list[Call], finding: Finding | None) -> Iterator[_Stretch]:
    """A thread's asynchronous runs overlap its later steps, so it gets as many lanes as it needs."""
    trial = outcome.trial
    culprits = {(s.thread, s.step) for s in outcome.symptoms if finding and s.kind == finding.kind}
    # By thread: when each of its lanes is free again.
    free_at: dict[int, list[int]] = {}
    for call in sorted(calls, key=lambda call: call.thread):
        ends = free_at.setdefault(call.thread, [])
        row = next((number for number, end in enumerate(ends) if end <= call.begin), len(ends))
        ends[row : row + 1] = [call.end]
        failed = bool(call.mismatch or (call.error and not call.terminated))
        failed |= trial.load is None and (call.thread, call.step) in culprits
        name = trial.thread_name(call.thread)
        lane = f"{name} ({row + 1})" if row else name
        kind = "idle" if call.traits.is_idle else "step"
        yield "failed" if failed else kind, lane, step_text(call, len(trial.sessions) > 1), call.begin, call.end


def _started_threads(outcome: Outcome, last: int) -> Iterator[_Stretch]:
    """Such as those of ORT's pools, while the schedule had them in hand."""
    for started in outcome.history.started:
        yield "started", outcome.trial.thread_name(started.thread), "scheduled", started.begin, started.end or last


def _preemptions(outcome: Outcome) -> Iterator[_Stretch]:
    trial = outcome.trial
    if trial.schedule is None:
        return
    for switch in outcome.history.switches:
        preemption = trial.schedule.preemptions[switch.preemption]
        is_before = preemption.at == Position()
        text = "held before its step" if is_before else f"preempted at {switch.where}"
        yield "preempted", trial.thread_name(preemption.thread), text, switch.begin, switch.end


def _windows(outcome: Outcome, calls: list[Call], origin: int, last: int) -> Iterator[_Stretch]:
    history = outcome.history
    lanes = {started.tid: outcome.trial.thread_name(started.thread) for started in history.started}
    lanes |= {call.tid: outcome.trial.thread_name(call.thread) for call in calls}
    for window in history.windows:
        begin = window.opening.end if window.opening else origin
        end = window.endings[0].end if window.endings else last
        yield "window", f"window: {window.session}", "profiling", begin, end
        trace = outcome.traces.get(window.path)
        if trace is None or history.wall_offset is None:
            continue
        for index in range(min(len(trace.starts), _MAX_EVENTS)):
            start = window.clock - history.wall_offset + trace.starts[index] * 1000
            if start >= origin:
                lane = lanes.get(trace.tids[index], f"ORT thread {trace.tids[index]}")
                yield "ort", lane, trace.names[trace.name_ids[index]], start, start + trace.durations[index] * 1000


def chrome_trace(timelines: Sequence[Timeline]) -> dict[str, Any]:
    """One process for each trial."""
    events: list[dict[str, Any]] = []
    for process, timeline in enumerate(timelines, 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": timeline.title}})
        for number, (name, spans) in enumerate(_tracks(timeline), 1):
            track = {"pid": process, "tid": number}
            events.append({"ph": "M", "name": "thread_name", **track, "args": {"name": name}})
            events += [
                {"ph": "X", "cat": s.kind, "name": s.name, **track, "ts": s.start, "dur": s.length} for s in spans
            ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _tracks(timeline: Timeline) -> Iterator[tuple[str, list[Span]]]:
    """Perfetto drops a span that neither nests in the others of its track nor avoids them."""
    for lane in timeline.lanes:
        spans = [span for span in timeline.spans if span.lane == lane]
        own = [span for span in spans if span.kind != "preempted"]
        preempted = [span for span in spans if span.kind == "preempted"]
        for name, group in ((lane, own), (f"{lane} (preempted)", preempted)):
            for number, track in enumerate(_nested(group)):
                yield (f"{name}, more" if number else name), track


def _nested(spans: list[Span]) -> list[list[Span]]:
    """Puts each span on the first track where it nests."""
    tracks: list[list[Span]] = []
    # By track: the ends of the spans that are open there, outermost first.
    open_ends: list[list[float]] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.length)):
        for ends in open_ends:
            while ends and ends[-1] <= span.start:
                ends.pop()
        number = next((n for n, ends in enumerate(open_ends) if not ends or span.end <= ends[-1]), len(tracks))
        if number == len(tracks):
            tracks.append([])
            open_ends.append([])
        tracks[number].append(span)
        open_ends[number].append(span.end)
    return tracks
