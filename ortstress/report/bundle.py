from pathlib import Path

from ortstress.campaign.events import FindingSeen
from ortstress.cases.writer import CaseWriter
from ortstress.engine.runtime import Runtime


class CaseBundles:
    def __init__(self, out: Path, runtime: Runtime, private: bool) -> None:
        self._writer = CaseWriter(out, runtime, private)

    def __call__(self, event: FindingSeen) -> None:
        self._writer.save(event.finding, event.cause, event.outcome)
