"""The commands that look at a live process, or at its profiles."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ortstress.cli.commands.options import AsJson


def trace(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="ORT profiles, plain or gzipped.")],
    as_json: AsJson = False,
) -> None:
    """Check and summarise ORT profiles from anywhere. Two files are also compared."""
    from ortstress.cli.tracing import examine_traces

    raise typer.Exit(examine_traces(files, as_json))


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


COMMANDS = (attach, trace)
