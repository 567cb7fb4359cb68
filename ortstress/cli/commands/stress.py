"""The commands that search for faults and replay them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ortstress.cli.commands import options
from ortstress.errors import BadInput


def run(
    scenario: Annotated[
        str,
        Argument(
            metavar="SCENARIO|MODEL|MODULE:APP",
            help="A scenario file, a bundled scenario's name, a model file, or a web app.",
        ),
    ],
    # Where a shell has expanded `--samples *.npz`, all but the first arrive here.
    more_samples: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    samples: options.Samples = None,
    requests: Annotated[
        list[str] | None,
        Option("--request", metavar="REQUEST", help='For an app, as in \'POST /embed {"text": "a"}\'. Repeat it.'),
    ] = None,
    ort: options.Ort = None,
    python: options.Python = None,
    provider: options.Provider = None,
    strategy: options.Strategy = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    strict: options.Strict = False,
    fail_on_gaps: options.FailOnGaps = False,
    jobs: options.Jobs = 1,
    cluster: options.Cluster = None,
    private: options.Private = False,
    include_data: options.IncludeData = False,
    log_level: options.LogLevel = "info",
    lttng: options.Lttng = False,
    out: options.Out = None,
    # Given by the pytest plugin, whose users have other settings than these.
    caller: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Search a model or a scenario for crashes, hangs, wrong answers, leaks and broken profiles."""
    from ortstress.campaign.advice import CALLERS, CLUSTER, COMMAND
    from ortstress.campaign.verdict import Policy
    from ortstress.cli.running import RunRequest, run_scenario, settings_from

    if more_samples and not samples:
        raise BadInput(f"run takes one scenario or model, and {more_samples[0]} is a second. For many, use `sweep`.")
    if private and include_data:
        raise BadInput("--private leaves your files out of cases, and --include-data copies more in. Give one.")
    patterns = [*(samples or ()), *(more_samples or ())]
    changes = settings_from(settings, patterns, provider, strategy=strategy, budget=budget, seed=seed)
    policy = Policy(strict, fail_on_gaps, CALLERS.get(caller, CLUSTER if cluster else COMMAND))
    request = RunRequest(
        scenario,
        changes,
        ort,
        python,
        out,
        policy,
        jobs,
        cluster,
        private,
        include_data,
        log_level,
        lttng,
        requests or (),
    )
    raise typer.Exit(run_scenario(request))


def exec(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Such as: -- ./server_test")],
    strategy: Annotated[str | None, Option(hidden=True)] = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    strict: options.Strict = False,
    fail_on_gaps: options.FailOnGaps = False,
    jobs: options.Jobs = 1,
    private: Annotated[bool, Option("--private", help="Leave the program's function names out of cases.")] = False,
    log_level: options.LogLevel = "info",
    out: options.Out = None,
) -> None:
    """Race a program that uses ORT's C API, in any language. It is run many times."""
    from ortstress.campaign.verdict import Policy
    from ortstress.cli.executing import ExecRequest, run_command
    from ortstress.cli.running import settings_from

    changes = settings_from(settings, strategy=strategy, budget=budget, seed=seed)
    request = ExecRequest(command, changes, out, Policy(strict, fail_on_gaps), jobs, private, log_level)
    raise typer.Exit(run_command(request))


def replay(
    case: Annotated[Path, Argument(metavar="CASE", help="A case folder.")],
    times: Annotated[int | None, Option(min=1, metavar="N", help="How many tries.")] = None,
    ort: options.Ort = None,
    python: options.Python = None,
    budget: Annotated[str, Option(metavar="TIME", help="How long to search on another build.")] = "20s",
    allow_native: options.AllowNative = False,
    allow_code: options.AllowCode = False,
    allow_unsafe: options.AllowUnsafe = False,
    out: options.Out = None,
) -> None:
    """Run a case again and state how often it fails. Exits 1 if it reproduces."""
    from ortstress.cases.command import open_command_case
    from ortstress.cases.confinement import Allowed
    from ortstress.cli.executing import replay_command
    from ortstress.cli.running import replay_case

    allowed = Allowed(allow_native, allow_code, allow_unsafe)
    if (of_command := open_command_case(case, allowed)) is not None:
        if ort or python:
            raise BadInput(f"{case} is the case of a command, which brings its own ORT. Remove --ort and --python.")
        raise typer.Exit(replay_command(of_command, times, budget, out))
    raise typer.Exit(replay_case(case, times, ort, python, budget, allowed, out))


def bisect(
    target: Annotated[str, Argument(metavar="CASE|SCENARIO", help="A case folder or a scenario.")],
    good: Annotated[str, Option(metavar="VERSION", help="A release without the fault, older or newer.")],
    bad: Annotated[str, Option(metavar="VERSION", help="A release with it.")],
    budget: Annotated[str, Option(metavar="TIME", help="How long to try each release.")] = "8s",
    settings: options.Settings = None,
    allow_native: options.AllowNative = False,
    allow_code: options.AllowCode = False,
    allow_unsafe: options.AllowUnsafe = False,
) -> None:
    """Find the ORT release in which a fault came or went."""
    from ortstress.cases.confinement import Allowed
    from ortstress.cli.bisecting import bisect_releases

    bisect_releases(target, good, bad, budget, settings, Allowed(allow_native, allow_code, allow_unsafe))


def doctor(ort: options.Ort = None, python: options.Python = None) -> None:
    """Say what works on this machine, and how to get the rest."""
    from ortstress.cli.doctor import examine_machine

    raise typer.Exit(examine_machine(ort, python))


COMMANDS = (run, exec, replay, bisect, doctor)
