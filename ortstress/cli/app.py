"""The table of commands."""

from typing import Annotated

import typer

from ortstress import __version__
from ortstress.cli.commands import live, stress, survey
from ortstress.cli.examples import EXAMPLES, OVERVIEW
from ortstress.cli.help import PlainCommand

app = typer.Typer(
    help="Concurrency stress testing for ONNX Runtime, with races that replay.",
    epilog=OVERVIEW,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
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


for command in (*stress.COMMANDS, *survey.COMMANDS, *live.COMMANDS):
    summary = (command.__doc__ or "").strip().splitlines()[0]
    app.command(cls=PlainCommand, short_help=summary, epilog=EXAMPLES.get(command.__name__))(command)
