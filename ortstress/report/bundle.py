"""Writes each finding's case: a folder that replays it anywhere, and reads as a bug report."""

import contextlib
import dataclasses
import os
import platform
import re
import shlex
import shutil
from pathlib import Path

import msgspec

from ortstress import __version__
from ortstress.campaign.events import Event, FindingExplained, FindingSeen
from ortstress.cases.packing import Packer
from ortstress.cases.record import CaseRecord
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.engine.runtime import Runtime
from ortstress.engine.subject import Subject
from ortstress.explain.findings import describe
from ortstress.report.issue import render_issue
from ortstress.report.output import new_folder, replace_file
from ortstress.report.repro import measure_repro, render_repro, why_no_repro
from ortstress.scenario.sources import to_yaml


class CaseBundles:
    def __init__(self, out: Path, runtime: Runtime, private: bool) -> None:
        self._out = out
        self._runtime = runtime
        self._private = private
        self._packer = Packer(private)

    def __call__(self, event: Event) -> None:
        match event:
            case FindingSeen(finding, cause, outcome):
                # At once, so that it outlives a killed supervisor.
                self._write(self._new_case(finding, outcome.subject), finding, cause, outcome)
            case FindingExplained(finding, cause, outcome, elsewhere, seconds) if finding.case:
                folder = self._out / finding.case
                self._write(folder, finding, cause, outcome, seconds)
                for sighting in finding.variants:
                    sighting.case = finding.case if sighting.variant == outcome.subject.variant.label else None
                for sighting, other in elsewhere:
                    twin = Finding(finding.kind, "", finding.known, sighting.count, replay=sighting.replay)
                    describe(twin, other, next(s for s in other.symptoms if s.key == (finding.kind, cause)))
                    self._write(self._new_case(twin, other.subject), twin, cause, other)
                    sighting.case = twin.case

    def _new_case(self, finding: Finding, subject: Subject) -> Path:
        folder = new_folder(self._out / "cases", finding.kind, always_number=True)
        finding.case = folder.relative_to(self._out).as_posix()
        native = ["--allow-native"] * bool(subject.plan.process.library or subject.plan.process.custom_ops)
        target = f"./{folder}" if str(folder).startswith("-") else str(folder)
        finding.command = shlex.join(["ortstress", "replay", target, *self._runtime.arguments, *native])
        return folder

    def _write(self, folder: Path, finding: Finding, cause: str, outcome: Outcome, repro_seconds: float = 0) -> None:
        subject, trial = outcome.subject, dataclasses.replace(outcome.trial, survey=False)
        scenario = self._packer.pack(subject, folder)
        replace_file(folder / "scenario.yaml", to_yaml(scenario).encode())
        if outcome.history.stderr:
            replace_file(folder / "stacks.txt", outcome.history.stderr.encode())
        shutil.rmtree(folder / "traces", ignore_errors=True)
        for name, content in outcome.files.items() if not self._private else ():
            (folder / "traces").mkdir(exist_ok=True)
            replace_file(folder / "traces" / name, content)
        record = CaseRecord(
            finding=finding,
            cause=cause,
            trial=trial,
            ort=subject.build,
            requested_ort=self._runtime.ort,
            variant=subject.variant.label,
            machine=describe_machine(),
            private=self._private,
        )
        finding.repro = why_no_repro(finding, outcome, self._private)
        if not finding.repro:
            replace_file(folder / "repro.py", render_repro(finding, cause, outcome, scenario).encode())
            finding.repro = measure_repro(self._runtime.python, folder, repro_seconds)
        # A case is read elsewhere, where this machine's paths and the other variants mean nothing.
        record.finding = msgspec.structs.replace(finding, case=None, command="", variants=[], stderr="")
        replace_file(folder / "case.json", msgspec.json.format(msgspec.json.encode(record)) + b"\n")
        replace_file(folder / "ISSUE.md", render_issue(record, outcome, scenario).encode())


def describe_machine() -> dict[str, str]:
    cpu = platform.processor()
    with contextlib.suppress(OSError):
        found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        cpu = found[1] if found else cpu
    return {
        "platform": platform.platform(),
        "cpu": cpu,
        "cores": str(os.cpu_count()),
        "ortstress": __version__,
    }
