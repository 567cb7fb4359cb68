"""`sweep`."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.events import Bus
from ortstress.campaign.supervisor import Supervisor
from ortstress.campaign.sweep.job import Sweep, SweepSettings
from ortstress.campaign.sweep.sources import Files, Operators, Source, check_changes, require_provider
from ortstress.campaign.verdict import Policy
from ortstress.cli.running import reporting, tell
from ortstress.cli.values import option_value
from ortstress.engine.results import ModelResult
from ortstress.engine.runtime import choose_runtime
from ortstress.errors import BadInput
from ortstress.live.hub import Hub
from ortstress.model.plan import LOG_LEVELS
from ortstress.report.files import ReportFiles
from ortstress.scenario.schema import LogLevel
from ortstress.scenario.sources import Setting
from ortstress.text import plural

# For a log, which shows no progress bar.
_SECONDS_BETWEEN_PROGRESS = 30


@dataclass(frozen=True)
class SweepRequest:
    paths: Sequence[Path]
    operators: Sequence[str]
    skipped: Sequence[str]
    settings: Sequence[Setting]
    ort: str | None
    python: str | None
    out: Path | None
    policy: Policy
    jobs: int | None
    cluster: str | None
    private: bool
    log_level: str


class _RowPrinter:
    def __init__(self, shows_passes: bool) -> None:
        self._shows_passes = shows_passes
        self._rows = 0
        self._told_at = time.monotonic()

    def __call__(self, row: ModelResult, position: float) -> None:
        self._rows += 1
        if row.findings:
            tell(f"{row.verdict:<5} {row.name}: {', '.join(dict.fromkeys(row.findings))}")
        elif row.verdict != "pass":
            tell(f"{row.verdict} {row.name}: {row.reason}")
        elif self._shows_passes:
            gaps = f", with {plural(len(row.gaps), 'gap')}" if row.gaps else ""
            tell(f"pass  {row.name}{gaps}")
        if not self._shows_passes and time.monotonic() - self._told_at > _SECONDS_BETWEEN_PROGRESS:
            self._told_at = time.monotonic()
            tell(f"{position:.0%} of the operators, {plural(self._rows, 'model')}")


def sweep_models(request: SweepRequest) -> int:
    if request.paths and (request.operators or request.skipped):
        raise BadInput(
            "--operator and --skip choose from the operator corpus, which is swept only when no model is given."
        )
    source: Source = Files(request.paths) if request.paths else Operators(request.operators, request.skipped)
    check_changes(request.settings)
    level = LOG_LEVELS.index(option_value("--log-level", request.log_level, LogLevel))
    runtime = choose_runtime(request.ort, request.python, tell)
    require_provider(runtime.python, request.settings)
    remote, jobs = None, request.jobs or os.cpu_count() or 1
    if request.cluster:
        from ortstress.cluster.client import ClusterSearch

        remote = ClusterSearch(request.cluster, runtime, tasks=1)
    with reporting(request.out, "sweep", Hub(), level) as (out, listeners):
        if not request.paths:
            tell("Building the operator corpus for this ONNX Runtime.")
        settings = SweepSettings(
            runtime=runtime,
            out=out,
            changes=request.settings,
            policy=request.policy,
            private=request.private,
            remote=remote,
            log=Bus(listeners[:1]).emit,
            report_writer=ReportFiles,
            on_row=_RowPrinter(shows_passes=bool(request.paths)),
        )
        with Supervisor(runtime) as supervisor:
            return supervisor.supervise(Sweep(source, Bus(listeners), jobs, settings)).exit_status
