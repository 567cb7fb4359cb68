"""A trial's steps, windows, preemptions and ORT events on one clock, for the HTML report and for Perfetto."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.explain.interleaving import step_text

_MAX_STEPS, _MAX_EVENTS = 600, 5000


@dataclass(frozen=True)
class Span:
    # "step", "failed", "preempted", "window" or "ort"
    kind: str
    lane: str
    name: str
    # Microseconds from the first step.
    start: float
    length: float


@dataclass
class Timeline:
    title: str
    finding: Finding | None
    spans: list[Span] = field(default_factory=list)

    @property
    def lanes(self) -> list[str]:
        return list(dict.fromkeys(span.lane for span in self.spans))


def timeline_of(outcome: Outcome, finding: Finding | None) -> Timeline:
    trial, history = outcome.trial, outcome.history
    label = outcome.subject.variant.label
    timeline = Timeline(f"{finding.kind if finding else 'A busy trial'}{f' ({label})' * bool(label)}", finding)
    calls = sorted((call for call in history.calls if call.thread >= 0), key=lambda call: call.begin)[:_MAX_STEPS]
    if not calls:
        return timeline
    origin, last = calls[0].begin, max(call.end for call in calls)

    def add(kind: str, lane: str, name: str, begin: float, end: float) -> None:
        begin, end = max(begin, origin), min(end, last)
        if begin <= end:
            timeline.spans.append(Span(kind, lane, name, (begin - origin) / 1000, (end - begin) / 1000))

    culprits = {(s.thread, s.step) for s in outcome.symptoms if finding and s.kind == finding.kind}
    for call in sorted(calls, key=lambda call: call.thread):
        failed = bool(call.mismatch or (call.error and not call.terminated))
        failed |= trial.load is None and (call.thread, call.step) in culprits
        add(
            "failed" if failed else "step",
            trial.thread_name(call.thread),
            step_text(call, len(trial.sessions) > 1),
            call.begin,
            call.end,
        )
    for switch in history.switches:
        assert trial.schedule is not None
        lane = trial.thread_name(trial.schedule.preemptions[switch.preemption].thread)
        add("preempted", lane, f"preempted at {switch.where}", switch.begin, switch.end)
    lanes = {call.tid: trial.thread_name(call.thread) for call in calls}
    for window in history.windows:
        begin, end = (
            window.opening.end if window.opening else origin,
            window.endings[0].end if window.endings else last,
        )
        add("window", f"window: {window.session}", "profiling", begin, end)
        trace = outcome.traces.get(window.path)
        if trace is not None and history.wall_offset is not None:
            for index in range(min(len(trace.starts), _MAX_EVENTS)):
                start = window.clock - history.wall_offset + trace.starts[index] * 1000
                lane = lanes.get(trace.tids[index], f"ORT thread {trace.tids[index]}")
                if start >= origin:
                    add(
                        "ort",
                        lane,
                        trace.names[trace.name_ids[index]],
                        start,
                        start + trace.durations[index] * 1000,
                    )
    return timeline


def chrome_trace(timelines: Sequence[Timeline]) -> dict[str, Any]:
    """One process for each trial. Preemptions get a track of their own, since they do not nest with steps."""
    events: list[dict[str, Any]] = []
    for process, timeline in enumerate(timelines, 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": timeline.title}})
        tracks: dict[str, int] = {}
        for span in timeline.spans:
            track = span.lane + " (preempted)" * (span.kind == "preempted")
            if track not in tracks:
                tracks[track] = len(tracks) + 1
                events.append(
                    {
                        "ph": "M",
                        "name": "thread_name",
                        "pid": process,
                        "tid": tracks[track],
                        "args": {"name": track},
                    }
                )
            where = {"pid": process, "tid": tracks[track], "ts": span.start, "dur": span.length}
            events.append({"ph": "X", "cat": span.kind, "name": span.name, **where})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
