"""The commands that look at a live process, or at its profiles."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ortstress.cli.commands.options import AsJson, Lttng


def wrap(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Such as: -- python server.py")],
    lttng: Lttng = False,
) -> None:
    """Run a Python program, unchanged, so that attach can reach its sessions."""
    from ortstress.cli.wrapping import become

    become(command, lttng)


def attach(
    target: Annotated[
        str | None,
        Argument(metavar="[PID|DIR]", help="A wrapped program, or a run's --out folder. Without it, list them."),
    ] = None,
    level: Annotated[str | None, Option(help="Listen at verbose, info, warning or error.", show_default=False)] = None,
    keywords: Annotated[str | None, Option(help="Listen to some of: session,run,profiling,logs.")] = None,
    state: Annotated[bool, Option("--state", help="Print every live session's model and options.")] = False,
    window: Annotated[str | None, Option(metavar="basic|detailed", help="Profile per run, or per node.")] = None,
    max_events: Annotated[
        int | None, Option(metavar="N", help="End a detailed window at about this many events. Default: 25000.")
    ] = None,
    record: Annotated[
        int | None, Option(metavar="N", help="Save the next N requests, with a scenario that runs them.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to save a window's traces and a recording.")] = None,
    duration: Annotated[str | None, Option("--for", metavar="TIME", help="Leave after this long.")] = None,
    as_json: AsJson = False,
) -> None:
    """Listen to a live process, capture its state, take a profiling window, or record its requests."""
    from ortstress.cli.attach_targets import list_targets
    from ortstress.cli.attaching import AttachRequest, attach_to

    request = AttachRequest(level, keywords, state, window, max_events, record, out, duration, as_json)
    if target is None and request == AttachRequest(as_json=as_json):
        list_targets(as_json)
    else:
        attach_to(target, request)


def trace(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="ORT profiles, plain or gzipped.")],
    as_json: AsJson = False,
) -> None:
    """Say what is slow in ORT profiles from anywhere, and check them. Two files are also compared."""
    from ortstress.cli.tracing import examine_traces

    raise typer.Exit(examine_traces(files, as_json))


COMMANDS = (wrap, attach, trace)
