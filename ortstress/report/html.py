"""report.html: one file with no script and nothing to fetch."""

from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.cases.templating import render
from ortstress.engine.results import LoadResult, Report
from ortstress.report import words
from ortstress.report.drawing import LANE_PIXELS, draw
from ortstress.report.timeline import Timeline

# As in the template's viewBox.
_PLOT_WIDTH = 300
_PLOT_HEIGHT = 110


@dataclass(frozen=True)
class Plot:
    title: str
    top: float
    seconds: float
    # By the series' name, as SVG points.
    lines: dict[str, str]


def plots_of(load: LoadResult) -> list[Plot]:
    samples = load.samples
    if not samples:
        return []
    groups = {
        "Latency, ms": {"p99": [s.p99_ms for s in samples], "p50": [s.p50_ms for s in samples]},
        "Runs per second": {"runs": [s.runs_per_second for s in samples]},
        "Worker memory, MB": {"resident": [s.memory_mb for s in samples]},
    }
    plots = []
    for title, series in groups.items():
        top, seconds = max(max(values) for values in series.values()) or 1.0, samples[-1].seconds
        lines = {
            name: " ".join(
                f"{sample.seconds / seconds * _PLOT_WIDTH:.1f},{(1 - value / top) * _PLOT_HEIGHT:.1f}"
                for sample, value in zip(samples, values, strict=True)
            )
            for name, values in series.items()
        }
        plots.append(Plot(title, top, seconds, lines))
    return plots


def render_html(report: Report, timelines: Sequence[Timeline]) -> str:
    drawings = [(timeline.finding, draw(timeline)) for timeline in timelines if timeline.spans]
    return render(
        "report.html.j2",
        "ortstress.report",
        report=report,
        words=words,
        drawings={id(finding): drawing for finding, drawing in drawings if finding is not None},
        samples=[drawing for finding, drawing in drawings if finding is None],
        lane_pixels=LANE_PIXELS,
        plots_of=plots_of,
        id=id,
    )
