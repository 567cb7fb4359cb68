"""The `ortstress` program, and its exit status: 1 is a finding and nothing else."""

import os
import signal
import sys

from ortstress.cli.stopping import exit_with, start_watcher
from ortstress.cli.streams import forgive_lost_readers
from ortstress.errors import CannotRun, OrtStressError, explain_failure
from ortstress.text import indented

# What typer exits with after Ctrl-C.
_TYPER_INTERRUPTED = 130


def main() -> None:
    forgive_lost_readers()
    if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        _run_command()
    except SystemExit as ending:
        status = int(ending.code or 0)
    except (Exception, KeyboardInterrupt) as error:
        words = explain_failure(error) if isinstance(error, Exception) else "interrupted"
        print(f"error: {indented(words)}", file=sys.stderr)
        status = error.exit_status if isinstance(error, OrtStressError) else OrtStressError.exit_status
    exit_with(status)


def _run_command() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if sys.platform == "win32" and command not in ("trace", "--help", "--version"):
        raise CannotRun("workers need fork. On Windows, run ortstress under WSL.")
    if sys.platform != "win32" and command != "wrap":  # whose program must find no child that it did not start
        start_watcher()
    # Imported here, so that a Ctrl-C during the imports is handled too.
    from ortstress.cli.app import app
    from ortstress.engine.runtime import cache_folder

    if command != "wrap":  # whose program must find its environment unchanged
        # Hypothesis keeps its caches in the working directory unless it is told otherwise.
        os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder() / "hypothesis"))
    try:
        app(prog_name="ortstress")
    except SystemExit as ending:
        if ending.code == _TYPER_INTERRUPTED:
            raise KeyboardInterrupt from None
        raise
