"""`compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.compare.job import Compare, CompareSettings
from ortstress.campaign.events import Bus
from ortstress.campaign.supervisor import Supervisor
from ortstress.campaign.verdict import Policy
from ortstress.cli.running import reporting, tell
from ortstress.engine.runtime import choose_runtime
from ortstress.errors import BadInput
from ortstress.live.hub import Hub
from ortstress.report.files import ReportFiles
from ortstress.scenario.sources import Setting, read_variants


@dataclass(frozen=True)
class CompareRequest:
    scenario: str
    settings: Sequence[Setting]
    orts: Sequence[str]
    pythons: Sequence[str]
    out: Path | None
    policy: Policy
    jobs: int
    private: bool


def compare_releases(request: CompareRequest) -> int:
    if len(request.orts) + len(request.pythons) != 2:
        raise BadInput("compare takes two releases, the old one first, as in --ort 1.22.1 --ort 1.32.0.")
    variants = read_variants(request.scenario, request.settings)
    old, new = [
        *(choose_runtime(ort, None, tell) for ort in request.orts),
        *(choose_runtime(None, python, tell) for python in request.pythons),
    ]
    with reporting(request.out, f"compare-{variants[0].scenario.name}", Hub()) as (out, listeners):
        settings = CompareSettings(out, request.policy, request.private, request.jobs, ReportFiles)
        with Supervisor(new) as supervisor:
            return supervisor.supervise(Compare(variants, old, new, Bus(listeners), settings)).exit_status
