"""`run` and `replay`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.events import Bus
from ortstress.campaign.replay import Replay
from ortstress.campaign.run import Run
from ortstress.campaign.supervisor import Supervisor, explain_failure
from ortstress.cases.record import open_case
from ortstress.cli.values import option_value
from ortstress.data.plan import LOG_LEVELS
from ortstress.engine.runtime import choose_runtime
from ortstress.errors import CannotRun
from ortstress.live.diagnostics import Diagnostics
from ortstress.live.hub import INFO, Hub
from ortstress.live.log import EventLog
from ortstress.live.server import AttachServer
from ortstress.report.bundle import CaseBundles
from ortstress.report.console import ConsoleListener
from ortstress.report.files import ReportFiles
from ortstress.report.output import open_output, write_new
from ortstress.report.text import printable
from ortstress.scenario.schema import LogLevel, Seconds
from ortstress.scenario.sources import Setting, parse_setting, read_source, tree_as_yaml, variants_of
from ortstress.scenario.tree import Node

_OPTION_KEYS = {"strategy": "search.strategy", "budget": "search.budget", "seed": "seed"}


@dataclass(frozen=True)
class RunRequest:
    scenario: str
    settings: Sequence[Setting]
    ort: str | None
    python: str | None
    out: Path | None
    strict: bool
    jobs: int
    cluster: str | None
    private: bool
    log_level: str


def tell(text: str) -> None:
    print(printable(text), flush=True)


def settings_from(texts: Sequence[str] | None, **options: object) -> list[Setting]:
    given = [
        (_OPTION_KEYS[name], Node(str(value), f"--{name}")) for name, value in options.items() if value is not None
    ]
    return [*map(parse_setting, texts or ()), *given]


@contextlib.contextmanager
def _reporting(wanted: Path | None, name: str, hub: Hub, level: int = INFO) -> Iterator[tuple[Path, Bus]]:
    existed = wanted is not None and wanted.exists()
    out = open_output(wanted, name)
    console = ConsoleListener(out)
    try:
        yield out, Bus([EventLog(hub, out / "log.jsonl", level), ReportFiles(out), console])
    except OSError as error:
        raise CannotRun(explain_failure(error)) from error
    finally:
        console.close()
        with contextlib.suppress(OSError):  # it goes only if bad input left it empty
            if not existed:
                out.rmdir()


def run_scenario(request: RunRequest) -> int:
    tree, path = read_source(request.scenario)
    variants = variants_of(tree, path, request.settings)
    level = LOG_LEVELS.index(option_value("--log-level", request.log_level, LogLevel))
    runtime, hub = choose_runtime(request.ort, request.python, tell), Hub()
    with _reporting(request.out, variants[0].scenario.name, hub, level) as (out, bus):
        if path.suffix.lower() == ".onnx":
            saved = write_new(out, "scenario", ".yaml", tree_as_yaml(tree, request.settings))
            tell(f"The scenario for this model is saved as {saved}: edit it, and run that.")
        supervisor = Supervisor(runtime, bus, out, request.strict)
        diagnostics = Diagnostics(hub, supervisor.tally)
        # Cases first: the other listeners name them.
        bus.listeners[:0] = [CaseBundles(out, runtime, request.private), diagnostics]
        if os.environ.get("ORTSTRESS_ATTACH") != "off":
            supervisor.service = AttachServer(hub, diagnostics, out).serving
        remote = None
        if request.cluster:
            from ortstress.cluster.client import ClusterSearch

            remote = ClusterSearch(request.cluster)
        run = Run(supervisor, variants, request.jobs, diagnostics, remote)
        return supervisor.supervise(run).exit_status


def replay_case(
    path: Path,
    times: int | None,
    ort: str | None,
    python: str | None,
    budget: str,
    allow_native: bool,
    wanted: Path | None,
) -> int:
    case, seconds = open_case(path, allow_native), option_value("--budget", budget, Seconds)
    runtime = choose_runtime(ort if ort or python else case.record.requested_ort, python, tell)
    with _reporting(wanted, f"replay-{case.folder.resolve().name}", Hub()) as (out, bus):
        supervisor = Supervisor(runtime, bus, out, strict=True)
        return supervisor.supervise(
            Replay(supervisor, case, os.path.relpath(case.folder, out), times, seconds)
        ).exit_status
