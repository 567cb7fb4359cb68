"""Errors that reach the user as a message and an exit status, never as a traceback."""

import difflib
from collections.abc import Iterable


class OrtStressError(Exception):
    """ortstress could not do what was asked. Never a finding against ONNX Runtime."""

    exit_status = 3


class BadInput(OrtStressError):
    """The user can mend this by changing a file or an argument."""

    exit_status = 2


class CannotRun(OrtStressError):
    """The input is fine, but this machine or this ORT build cannot run it."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or else all of them."""
    by_lower = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "There are none to choose from."
