"""`run` and `replay`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.attached import AttachedRun
from ortstress.campaign.events import Bus, Listener
from ortstress.campaign.replay import Replay
from ortstress.campaign.run import Run
from ortstress.campaign.supervisor import Supervisor
from ortstress.campaign.tally import Tally
from ortstress.campaign.traced import tracing
from ortstress.campaign.verdict import Policy
from ortstress.cases.confinement import Allowed
from ortstress.cases.machine_paths import home_folder, map_texts
from ortstress.cases.record import open_case
from ortstress.cases.writer import CaseWriter
from ortstress.cli.starter import write_starter
from ortstress.cli.values import option_value
from ortstress.engine.runtime import choose_gpu_runtime, choose_runtime
from ortstress.errors import BadInput
from ortstress.live.hub import Hub
from ortstress.live.lttng.building import provider_library
from ortstress.live.lttng.provider import load_provider
from ortstress.live.sink import INFO
from ortstress.model.files import write_new
from ortstress.model.plan import LOG_LEVELS
from ortstress.model.providers import CUDA, names_a_library
from ortstress.report.console import ConsoleListener
from ortstress.report.files import ReportFiles
from ortstress.report.log import EventLog
from ortstress.report.output import open_output
from ortstress.scenario.apps import named_app, request_settings, scenario_for
from ortstress.scenario.model_info import MODEL_SUFFIXES
from ortstress.scenario.rules import provider_name
from ortstress.scenario.schema import LogLevel, Seconds
from ortstress.scenario.sources import Setting, parse_setting, read_source, tree_as_yaml, tree_of, variants_of
from ortstress.scenario.tree import Node
from ortstress.text import indented

_OPTION_KEYS = {"strategy": "search.strategy", "budget": "search.budget", "seed": "seed"}


@dataclass(frozen=True)
class RunRequest:
    scenario: str
    settings: Sequence[Setting]
    ort: str | None
    python: str | None
    out: Path | None
    policy: Policy
    jobs: int
    cluster: str | None
    private: bool
    include_data: bool
    log_level: str
    lttng: bool = False
    # For an app.
    web_requests: Sequence[str] = ()


def tell(text: str) -> None:
    print(indented(text), flush=True)


def settings_from(
    texts: Sequence[str] | None, samples: Sequence[str] | None = None, provider: str | None = None, **options: object
) -> list[Setting]:
    """`--set` texts, `--samples` patterns, `--provider` and the options of _OPTION_KEYS, as changes to a scenario."""
    settings = [parse_setting(text) for text in texts or ()]
    if samples:
        # On a command line a path starts from the working directory, and not from the scenario's folder.
        patterns = [Node(os.path.abspath(os.path.expanduser(pattern)), "--samples") for pattern in samples]
        settings.append(("sessions.*.samples", Node(patterns, "--samples")))
    if provider is not None:
        written = os.path.abspath(os.path.expanduser(provider)) if names_a_library(provider) else provider
        settings.append(("sessions.*.provider", Node(written, "--provider")))
    for name, value in options.items():
        if value is not None:
            settings.append((_OPTION_KEYS[name], Node(str(value), f"--{name}")))
    return settings


@contextlib.contextmanager
def reporting(wanted: Path | None, name: str, hub: Hub, level: int = INFO) -> Iterator[tuple[Path, list[Listener]]]:
    """The output folder, and the listeners that write the log, the report files and the console."""
    existed = wanted is not None and wanted.exists()
    out = open_output(wanted, name)
    console = ConsoleListener(out)
    try:
        yield out, [EventLog(hub, out / "log.jsonl", level), ReportFiles(out), console]
    finally:
        console.close()
        with contextlib.suppress(OSError):  # it goes only if bad input left it empty
            if not existed:
                out.rmdir()


def _scenario_to_save(tree: Node, settings: Sequence[Setting], out: Path) -> str:
    """Its paths are relative within the working directory, or else start from `~`: it is published with the report."""
    here, folder, home = Path.cwd(), out.resolve(), home_folder()

    def relative(text: str) -> str:
        is_near = Path(text).is_relative_to(here) and folder.is_relative_to(here)
        # From outside the home folder, a relative path would name it too.
        if home.name and Path(text).is_relative_to(home) and not (is_near and folder.is_relative_to(home)):
            return str("~" / Path(text).relative_to(home))
        return os.path.relpath(text, folder) if is_near else text

    return tree_as_yaml(map_texts(tree, relative), [(key, map_texts(value, relative)) for key, value in settings])


def _source_of(request: RunRequest) -> tuple[Node, Path]:
    app, web_requests = named_app(request.scenario), request.web_requests
    if app is None:
        if web_requests:
            raise BadInput("--request goes with an app, as in `ortstress run service:app`. A scenario has its own.")
        return read_source(request.scenario)
    if not web_requests:
        write_starter(choose_runtime(request.ort, request.python, tell).python, *app)
    for each in web_requests:
        request_settings(Node(each, f"--request {each}"), "")
    return tree_of(scenario_for(*app, web_requests), request.scenario), Path.cwd() / "app.yaml"


def run_scenario(request: RunRequest) -> int:
    tree, path = _source_of(request)
    variants = variants_of(tree, path, request.settings)
    level = LOG_LEVELS.index(option_value("--log-level", request.log_level, LogLevel))
    provider = load_provider(provider_library()) if request.lttng else None
    runtime, hub = choose_runtime(request.ort, request.python, tell), Hub()
    remote = None
    if request.cluster:
        from ortstress.cluster.client import ClusterSearch

        remote = ClusterSearch(request.cluster, runtime)
    with reporting(request.out, variants[0].scenario.name, hub, level) as (out, listeners):
        if path.suffix.lower() in MODEL_SUFFIXES:
            saved = write_new(out, "scenario", ".yaml", _scenario_to_save(tree, request.settings, out))
            tell(f"The scenario for this model is saved as {saved}: edit it, and run that.")
        attached = AttachedRun(hub, out)
        with tracing(provider, attached) as tracers, Supervisor(runtime, out, attached.serving) as supervisor:
            bus = Bus([attached, *tracers, *listeners])
            tally = Tally(bus, CaseWriter(out, runtime, request.private, request.include_data), request.policy)
            return supervisor.supervise(Run(variants, tally, request.jobs, attached, remote)).exit_status


def replay_case(
    path: Path,
    times: int | None,
    ort: str | None,
    python: str | None,
    budget: str,
    allowed: Allowed,
    wanted: Path | None,
) -> int:
    case, seconds = open_case(path, allowed), option_value("--budget", budget, Seconds)
    if python is None and CUDA in map(provider_name, case.variant.scenario.sessions.values()):
        runtime = choose_gpu_runtime(ort, case.record.ort.version)
    else:
        runtime = choose_runtime(ort if ort or python else case.record.requested_ort, python, tell)
    with reporting(wanted, f"replay-{case.folder.resolve().name}", Hub()) as (out, listeners):
        tally = Tally(Bus(listeners), policy=Policy(strict=True))
        replay = Replay(case, tally, os.path.relpath(case.folder, out), times, seconds)
        with Supervisor(runtime, out) as supervisor:
            return supervisor.supervise(replay).exit_status
