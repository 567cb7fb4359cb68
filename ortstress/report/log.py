"""Puts the engine's events on the hub, and keeps log.jsonl."""

import hashlib
import os
from pathlib import Path

import msgspec

from ortstress.campaign.events import (
    Event,
    FindingExplained,
    FindingSeen,
    Finished,
    Noted,
    Started,
    TrialFinished,
)
from ortstress.cases.machine_paths import MachinePaths, map_texts
from ortstress.live.hub import Hub, log_ort_lines
from ortstress.live.sink import ERROR, INFO, VERBOSE, WARNING, Sink
from ortstress.report.output import place_for

# A fault that logs on every run must not fill the disk.
_MAX_FILE_BYTES = 64 << 20


class EventLog:
    def __init__(self, hub: Hub, path: Path, level: int) -> None:
        self._hub = hub
        self._path = path
        self._early: list[bytes] = []
        self._file: int | None = None
        self._written = 0
        self._paths = MachinePaths(folders={Path.cwd(): "."})
        hub.add(Sink(self._write_relative, level))

    def _write_relative(self, line: bytes) -> None:
        if b"/" in line:
            line = msgspec.json.encode(map_texts(msgspec.json.decode(line), self._paths.relative)) + b"\n"
        self._write(line)

    def _write(self, line: bytes) -> None:
        if self._file is None:
            self._early.append(line)
        elif self._written < _MAX_FILE_BYTES or b'"event":"finished"' in line:
            try:
                self._written += os.write(self._file, line)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self._path)) from error

    def _open(self) -> None:
        """Not before there is something to report: bad input leaves no files behind."""
        if self._file is None:
            self._path = place_for(self._path.parent, self._path.name)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o644)
            self._write(b"".join(self._early))

    def __call__(self, event: Event) -> None:
        log = self._hub.log
        match event:
            case Noted(text):
                log(WARNING, "logs", "note", text=text)
            case Started(name, build, subjects):
                self._open()
                log(
                    INFO,
                    "session",
                    "started",
                    name=name,
                    ort=build.version,
                    variants=[s.variant.label for s in subjects],
                )
            case TrialFinished(number, strategy, outcome):
                log_ort_lines(self._hub, outcome.history.stderr)
                if self._hub.wanting(VERBOSE, "run"):
                    digest = hashlib.sha256(msgspec.json.encode(outcome.trial)).hexdigest()[:16]
                    kinds = [symptom.kind for symptom in outcome.symptoms]
                    variant = outcome.subject.variant.label
                    log(
                        VERBOSE,
                        "run",
                        "trial",
                        number=number,
                        strategy=strategy,
                        variant=variant,
                        digest=digest,
                        findings=kinds,
                    )
            case FindingSeen(finding):
                log(
                    WARNING if finding.known else ERROR,
                    "run",
                    "finding",
                    kind=finding.kind,
                    message=finding.message,
                    known=finding.known,
                    case=finding.case,
                )
            case FindingExplained(finding):
                log(
                    INFO,
                    "run",
                    "explained",
                    kind=finding.kind,
                    case=finding.case,
                    replay=finding.replay,
                    needs=finding.needs,
                )
            case Finished(report):
                self._open()
                log(
                    INFO,
                    "run",
                    "finished",
                    verdict=report.verdict,
                    reason=report.reason,
                    trials=report.trials,
                    runs=report.runs,
                )
