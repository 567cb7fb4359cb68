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
    from ortstress.cases.confinement import Allowed
    from ortstress.cli.running import replay_case

    allowed = Allowed(allow_native, allow_code, allow_unsafe)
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


COMMANDS = (run, replay, bisect, doctor)
