"""Writes report.json as findings come in, and the other report files at the end."""

from pathlib import Path

import msgspec

from ortstress.campaign.events import Event, FindingSeen, Finished, Started
from ortstress.cases.machine_paths import MachinePaths, map_texts
from ortstress.engine.results import Report
from ortstress.model.files import replace_file
from ortstress.report.html import render_html
from ortstress.report.junit import render_junit
from ortstress.report.output import place_for
from ortstress.report.timeline import chrome_trace, timeline_of

# These are relative already, and have to stay usable.
_LINKS = ("case", "command", "report")


class ReportFiles:
    def __init__(self, out: Path) -> None:
        self._out = out
        # CI publishes these files.
        self._paths = MachinePaths(folders={Path.cwd(): "."})

    def __call__(self, event: Event) -> None:
        match event:
            case Started(name, build):
                self._write_json(Report(name=name, ort=build, reason="it is still running"))
            case FindingSeen(report=report):
                self._write_json(report)
            case Finished(report, shown):
                written = self._write_json(report)
                self._write("junit.xml", render_junit(written))
                copies = dict(zip(map(id, report.findings), written.findings, strict=True))
                timelines = [timeline_of(outcome, copies.get(id(finding), finding)) for finding, outcome in shown]
                timelines = map_texts(timelines, self._paths.relative, keep=["finding"])
                self._write("timeline.json", msgspec.json.encode(chrome_trace(timelines)))
                self._write("report.html", render_html(written, timelines).encode())

    def _write_json(self, report: Report) -> Report:
        """Returns the report as it was written."""
        report = map_texts(report, self._paths.relative, keep=_LINKS)
        self._write("report.json", msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        return report

    def _write(self, name: str, content: bytes) -> None:
        replace_file(place_for(self._out, name), content)
