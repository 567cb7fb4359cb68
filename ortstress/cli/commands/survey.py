"""The commands that look at many models, or at two releases."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ortstress.cli.commands import options


def sweep(
    models: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL_OR_FOLDER]...", help="Models, or folders to search for them. None: the corpus."),
    ] = None,
    operator: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only these operators of the corpus, as in Conv or 'Reduce*'.")
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="NAME", help="Leave these operators of the corpus out.")] = None,
    samples: options.Samples = None,
    ort: options.Ort = None,
    python: options.Python = None,
    provider: options.Provider = None,
    strategy: options.Strategy = None,
    budget: Annotated[str | None, Option(metavar="TIME", help="How long to search each model, as in 20s.")] = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    strict: options.Strict = False,
    fail_on_gaps: options.FailOnGaps = False,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", min=1, max=256, metavar="N", help="Models at once. Default: one a core.")
    ] = None,
    cluster: options.Cluster = None,
    private: options.Private = False,
    log_level: options.LogLevel = "warning",
    out: options.Out = None,
) -> None:
    """Search many models in turn, or with none, nearly every operator that ORT has a CPU kernel for."""
    from ortstress.campaign.advice import SWEEP
    from ortstress.campaign.verdict import Policy
    from ortstress.cli.running import settings_from
    from ortstress.cli.sweeping import SweepRequest, sweep_models

    changes = settings_from(settings, samples, provider, strategy=strategy, budget=budget, seed=seed)
    policy = Policy(strict, fail_on_gaps, SWEEP)
    request = SweepRequest(
        models or (), operator or (), skip or (), changes, ort, python, out, policy, jobs, cluster, private, log_level
    )
    raise typer.Exit(sweep_models(request))


def compare(
    scenario: Annotated[
        str, Argument(metavar="SCENARIO|MODEL", help="A scenario file, a bundled scenario's name, or a model file.")
    ],
    ort: Annotated[
        list[str] | None, Option(metavar="VERSION", help="Give it twice: the old release, then the new.")
    ] = None,
    python: Annotated[
        list[str] | None, Option(metavar="PATH", help="An interpreter or venv, in place of the last --ort or of both.")
    ] = None,
    samples: options.Samples = None,
    provider: options.Provider = None,
    strategy: options.Strategy = None,
    budget: Annotated[str | None, Option(metavar="TIME", help="How long to search each release, as in 20s.")] = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    strict: options.Strict = False,
    fail_on_gaps: options.FailOnGaps = False,
    jobs: options.Jobs = 1,
    private: options.Private = False,
    out: options.Out = None,
) -> None:
    """Say whether an upgrade is safe: findings that came or went, changed outputs, latency and memory."""
    from ortstress.campaign.verdict import Policy
    from ortstress.cli.comparing import CompareRequest, compare_releases
    from ortstress.cli.running import settings_from

    changes = settings_from(settings, samples, provider, strategy=strategy, budget=budget, seed=seed)
    request = CompareRequest(
        scenario, changes, ort or (), python or (), out, Policy(strict, fail_on_gaps), jobs, private
    )
    raise typer.Exit(compare_releases(request))


COMMANDS = (sweep, compare)
