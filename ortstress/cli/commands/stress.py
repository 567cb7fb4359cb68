"""The commands that search for faults and replay them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ortstress.cli.commands.options import AllowNative, Budget, Ort, Out, Python, Settings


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


def doctor(ort: Ort = None, python: Python = None) -> None:
    """Say what works on this machine, and how to get the rest."""
    from ortstress.cli.doctor import examine_machine

    raise typer.Exit(examine_machine(ort, python))


COMMANDS = (run, replay, bisect, doctor)
