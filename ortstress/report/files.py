"""Writes report.json as findings come in, and the other report files at the end."""

from pathlib import Path

import msgspec

from ortstress.campaign.events import Event, FindingSeen, Finished, Started
from ortstress.data.files import replace_file
from ortstress.engine.results import Report
from ortstress.report.html import render_html
from ortstress.report.junit import render_junit
from ortstress.report.timeline import chrome_trace, timeline_of


class ReportFiles:
    def __init__(self, out: Path) -> None:
        self._out = out

    def __call__(self, event: Event) -> None:
        match event:
            case Started(name, build):
                self._write_json(Report(name=name, ort=build, reason="it is still running"))
            case FindingSeen(report=report):
                self._write_json(report)
            case Finished(report, shown):
                self._write_json(report)
                replace_file(self._out / "junit.xml", render_junit(report))
                timelines = [timeline_of(outcome, finding) for finding, outcome in shown]
                replace_file(self._out / "timeline.json", msgspec.json.encode(chrome_trace(timelines)))
                replace_file(self._out / "report.html", render_html(report, timelines).encode())

    def _write_json(self, report: Report) -> None:
        replace_file(self._out / "report.json", msgspec.json.format(msgspec.json.encode(report)) + b"\n")
