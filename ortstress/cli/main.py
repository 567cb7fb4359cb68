"""The commands. Each imports what it needs only when it runs, so that `--help` stays quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ortstress import __version__
from ortstress.errors import OrtStressError

app = typer.Typer(
    help="Concurrency stress testing for ONNX Runtime, with races that replay.",
    epilog="Exit status: 0 pass, 1 a finding, 2 bad input, 3 inconclusive or cannot run here.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Option, Argument = typer.Option, typer.Argument
Ort = Annotated[str | None, Option(metavar="VERSION", help="Test this ORT release, from a cached environment.")]
Python = Annotated[str | None, Option(metavar="PATH", help="Test the ORT of this interpreter or venv.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: a new folder under reports/.")]
Budget = Annotated[str | None, Option(metavar="TIME", help="How long to search, as in 20s or 5m.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a scenario value.")]
AllowNative = Annotated[bool, Option("--allow-native", help="Load the native libraries that the case names.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ortstress {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    scenario: Annotated[str, Argument(help="A scenario file, a bundled scenario's name, or a model.onnx.")],
    ort: Ort = None,
    python: Python = None,
    strategy: Annotated[str | None, Option(metavar="NAME", help="auto, stress or explore.")] = None,
    budget: Budget = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seed for inputs and the search.")] = None,
    settings: Settings = None,
    strict: Annotated[bool, Option("--strict", help="Fail on known findings too.")] = False,
    jobs: Annotated[int, Option("-j", "--jobs", min=1, max=256, metavar="N", help="Local workers.")] = 1,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Search on this Dask scheduler.")] = None,
    private: Annotated[bool, Option("--private", help="Leave models, inputs and traces out of cases.")] = False,
    log_level: Annotated[str, Option(metavar="LEVEL", help="For log.jsonl; verbose lists every trial.")] = "info",
    out: Out = None,
) -> None:
    """Search a scenario for crashes, hangs, wrong answers and broken profiles."""
    from ortstress.cli.running import RunRequest, run_scenario, settings_from

    changes = settings_from(settings, strategy=strategy, budget=budget, seed=seed)
    request = RunRequest(scenario, changes, ort, python, out, strict, jobs, cluster, private, log_level)
    raise typer.Exit(run_scenario(request))


@app.command()
def replay(
    case: Annotated[Path, Argument(help="A case folder.")],
    times: Annotated[int | None, Option(min=1, metavar="N", help="How many tries.")] = None,
    ort: Ort = None,
    python: Python = None,
    budget: Annotated[str, Option(metavar="TIME", help="How long to search on another build.")] = "20s",
    allow_native: AllowNative = False,
    out: Out = None,
) -> None:
    """Run a case again and state how often it fails. Exits 1 if it reproduces."""
    from ortstress.cli.running import replay_case

    raise typer.Exit(replay_case(case, times, ort, python, budget, allow_native, out))


@app.command()
def bisect(
    target: Annotated[str, Argument(metavar="CASE|SCENARIO", help="A case folder or a scenario.")],
    good: Annotated[str, Option(metavar="VERSION", help="A release without the fault, older or newer.")],
    bad: Annotated[str, Option(metavar="VERSION", help="A release with it.")],
    budget: Annotated[str, Option(metavar="TIME", help="How long to try each release.")] = "8s",
    settings: Settings = None,
    allow_native: AllowNative = False,
) -> None:
    """Find the ORT release in which a fault came or went."""
    from ortstress.cli.bisecting import bisect_releases

    bisect_releases(target, good, bad, budget, settings, allow_native)


@app.command()
def trace(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="ORT profiles, plain or gzipped.")],
    as_json: AsJson = False,
) -> None:
    """Check and summarise ORT profiles from anywhere. Two files are also compared."""
    from ortstress.cli.tracing import examine_traces

    raise typer.Exit(examine_traces(files, as_json))


@app.command()
def attach(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out folder of a run under way.")],
    level: Annotated[str | None, Option(help="Listen at verbose, info, warning or error.", show_default=False)] = None,
    keywords: Annotated[str | None, Option(help="Listen to some of: session,run,profiling,logs.")] = None,
    state: Annotated[bool, Option("--state", help="Print every live session's model and options.")] = False,
    window: Annotated[str | None, Option(metavar="basic|detailed", help="Profile per run, or per node.")] = None,
    duration: Annotated[str | None, Option("--for", metavar="TIME", help="Leave after this long.")] = None,
    as_json: AsJson = False,
) -> None:
    """Listen to a running stress, capture its state, or take a profiling window."""
    from ortstress.cli.attaching import attach_to

    attach_to(folder, level, keywords, state, window, duration, as_json)


@app.command()
def doctor(ort: Ort = None, python: Python = None) -> None:
    """Say what works on this machine, and how to get the rest."""
    from ortstress.cli.doctor import examine_machine

    raise typer.Exit(examine_machine(ort, python))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    if sys.platform == "win32" and sys.argv[1:2] not in ([], ["trace"], ["--help"], ["--version"]):
        print("error: workers need fork. On Windows, run ortstress under WSL.", file=sys.stderr)
        sys.exit(3)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ortstress")
    except OrtStressError as error:
        from ortstress.report.text import printable

        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(error.exit_status)
