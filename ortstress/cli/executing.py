"""`exec`, and the `replay` of its cases."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.command import CommandReplay, CommandRun
from ortstress.campaign.events import Bus
from ortstress.campaign.supervisor import Supervisor
from ortstress.campaign.tally import Tally
from ortstress.campaign.verdict import Policy
from ortstress.cases.command import CommandCaseWriter, OpenedCommand
from ortstress.cli.running import reporting
from ortstress.cli.values import option_value
from ortstress.engine.command.runner import Crew
from ortstress.engine.runtime import Runtime
from ortstress.live.hub import Hub
from ortstress.model.command import CommandPlan
from ortstress.model.plan import LOG_LEVELS
from ortstress.scenario.command import variant_for
from ortstress.scenario.schema import LogLevel, Seconds
from ortstress.scenario.sources import Setting

# The command brings its own ORT.
_RUNTIME = Runtime(sys.executable)


@dataclass(frozen=True)
class ExecRequest:
    words: Sequence[str]
    settings: Sequence[Setting]
    out: Path | None
    policy: Policy
    jobs: int
    private: bool
    log_level: str


def run_command(request: ExecRequest) -> int:
    variant, plan = variant_for(request.words, request.settings), CommandPlan(tuple(request.words), os.getcwd())
    level = LOG_LEVELS.index(option_value("--log-level", request.log_level, LogLevel))
    with reporting(request.out, variant.scenario.name, Hub(), level) as (out, listeners):
        tally = Tally(Bus(listeners), CommandCaseWriter(out, _RUNTIME, request.private), request.policy)
        with Supervisor(_RUNTIME, out, new_runner=Crew().new_runner) as supervisor:
            return supervisor.supervise(CommandRun(variant, plan, tally, request.jobs)).exit_status


def replay_command(case: OpenedCommand, times: int | None, budget: str, wanted: Path | None) -> int:
    seconds = option_value("--budget", budget, Seconds)
    with reporting(wanted, f"replay-{case.folder.resolve().name}", Hub()) as (out, listeners):
        tally = Tally(Bus(listeners), policy=Policy(strict=True))
        replay = CommandReplay(case, tally, os.path.relpath(case.folder, out), times, seconds)
        with Supervisor(_RUNTIME, out, new_runner=Crew().new_runner) as supervisor:
            return supervisor.supervise(replay).exit_status
