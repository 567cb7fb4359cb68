"""The `ortstress` program: its commands, and its exit status."""

import signal
import sys
from typing import Annotated

import typer

from ortstress import __version__
from ortstress.cli.commands import live, stress
from ortstress.errors import OrtStressError, explain_failure
from ortstress.text import printable

app = typer.Typer(
    help="Concurrency stress testing for ONNX Runtime, with races that replay.",
    epilog="Exit status: 0 pass, 1 a finding, 2 bad input, 3 inconclusive or cannot run here.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ortstress {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for command in (*stress.COMMANDS, *live.COMMANDS):
    app.command()(command)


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
    except Exception as error:
        print(f"error: {printable(explain_failure(error))}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, OrtStressError) else 3)
