"""Errors that reach the user as a message and an exit status, never as a traceback."""

import difflib
import os
import traceback
from collections.abc import Iterable

# Enough to place a fault of our own, and few enough for one line.
_SHOWN_FRAMES = 4


class OrtStressError(Exception):
    """ortstress could not do what was asked. Never a finding against ONNX Runtime."""

    exit_status = 3


class BadInput(OrtStressError):
    """The user can mend this by changing a file or an argument."""

    exit_status = 2


class CannotRun(OrtStressError):
    """The input is fine, but this machine or this ORT build cannot run it."""


class Unavailable(CannotRun):
    """It needs something that this machine or this ORT build lacks. A test of it is skipped."""


def explain_failure(error: Exception) -> str:
    """Words for whatever stopped a command. None of it is ORT's fault."""
    if isinstance(error, OrtStressError):
        return str(error)
    if isinstance(error, MemoryError):
        from ortstress.model.memory_limit import memory_limit  # which Windows cannot import

        return f"ran out of memory, of {memory_limit()}. Use smaller `samples` or `dims`, or allow more."
    if isinstance(error, OSError):
        what = error.filename or "a file"
        return f"cannot use {what}: {error.strerror or error}. Check the space and permissions of --out and TMPDIR."
    frames = traceback.extract_tb(error.__traceback__)[-_SHOWN_FRAMES:]
    places = ", from ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in reversed(frames))
    return f"ortstress itself failed, which says nothing about ORT. Please report this: {error!r} at {places}"


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or else all of them."""
    by_lower = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "There are none to choose from."
