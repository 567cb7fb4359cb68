"""A user's own program as the target of `ortstress attach`."""

import os
from collections.abc import MutableMapping
from pathlib import Path

_STARTUP = str(Path(__file__).absolute().parent / "startup")


def wrap() -> None:
    """Let `ortstress attach` reach this process's sessions, and those of the Python processes that it starts.

    Call it before the sessions are created: earlier ones give their state and basic windows only.
    """
    from ortstress.live.wrap import hooks

    reach_children(os.environ)
    hooks.install()
    hooks.adopt_earlier_sessions()


def reach_children(environment: MutableMapping[str, str]) -> None:
    """Python imports the first `sitecustomize` on its path as it starts."""
    path = environment.get("PYTHONPATH")
    if not path:
        environment["PYTHONPATH"] = _STARTUP
    elif _STARTUP not in path.split(os.pathsep):
        environment["PYTHONPATH"] = f"{_STARTUP}{os.pathsep}{path}"
