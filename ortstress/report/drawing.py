"""Lays a timeline out for a page: which stretch to show, where each bar lies, and which label fits in it."""

import dataclasses
from dataclasses import dataclass

from ortstress.report.timeline import Span, Timeline

# The style sheet keeps a lane at least this wide, and sets labels in a monospace font.
LANE_PIXELS = 760
# Of that font at 11px, rounded up.
_CHARACTER_PIXELS = 7
_LABEL_MARGIN_PIXELS = 6
# So few steps that most have room for their labels.
_SAMPLE_STEPS = 16


@dataclass(frozen=True)
class Bar:
    span: Span
    # In percent of the lane.
    left: float
    width: float
    # Inside the bar, or else after it, or nowhere.
    label: str
    label_beside: str


@dataclass(frozen=True)
class Drawing:
    title: str
    microseconds: float
    # By lane.
    bars: dict[str, list[Bar]]


def draw(timeline: Timeline) -> Drawing:
    spans = timeline.spans if timeline.finding is not None else _busiest_stretch(timeline.spans)
    total = max([1.0, *(span.end for span in spans)])
    bars: dict[str, list[Bar]] = {}
    for span in spans:
        share = span.length / total
        label = beside = ""
        if span.kind != "ort":
            label = _fitted(span.name, share * LANE_PIXELS)
            if not label:
                beside = _fitted(span.name, _room_after(span, spans, total) / total * LANE_PIXELS)
        bars.setdefault(span.lane, []).append(Bar(span, 100 * span.start / total, 100 * share, label, beside))
    return Drawing(timeline.title, total, bars)


def _room_after(span: Span, spans: list[Span], total: float) -> float:
    """Up to the next bar of its row. In a lane, preemptions have a row of their own."""
    row = [other for other in spans if other.lane == span.lane and other.kind != "ort" and other is not span]
    row = [other for other in row if (other.kind == "preempted") == (span.kind == "preempted")]
    return min([total, *(other.start for other in row if other.end >= span.end)]) - span.end


def _fitted(name: str, pixels: float) -> str:
    """The whole name, or its first word, or nothing."""
    for label in (name, name.split(" ")[0].split("(")[0]):
        if len(label) * _CHARACTER_PIXELS + _LABEL_MARGIN_PIXELS <= pixels:
            return label
    return ""


def _busiest_stretch(spans: list[Span]) -> list[Span]:
    """The few steps in a row that overlap most, and whatever else happened meanwhile."""
    steps = sorted((span for span in spans if span.kind in ("step", "failed")), key=lambda span: span.start)
    if len(steps) <= _SAMPLE_STEPS:
        return spans
    chosen = max(
        (steps[first : first + _SAMPLE_STEPS] for first in range(len(steps) - _SAMPLE_STEPS + 1)), key=_overlap
    )
    begin, end = chosen[0].start, chosen[-1].end
    shown = []
    for span in spans:
        start, stop = max(span.start, begin), min(span.end, end)
        if start < stop:
            shown.append(dataclasses.replace(span, start=start - begin, length=stop - start))
    return shown


def _overlap(steps: list[Span]) -> int:
    return sum(later.start < earlier.end for number, earlier in enumerate(steps) for later in steps[number + 1 :])
