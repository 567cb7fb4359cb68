"""A user's own program as the target of `ortstress attach`."""

import os
from collections.abc import MutableMapping
from pathlib import Path

from ortstress.live.lttng import LIBRARY_VARIABLE

_STARTUP = str(Path(__file__).absolute().parent / "startup")


def wrap(*, lttng: bool = False) -> None:
    """Let `ortstress attach` reach this process's sessions, and those of the Python processes that it starts.

    Call it before the sessions are created: earlier ones give their state and basic windows only.
    With `lttng`, they are also the LTTng-UST provider `ortstress`. Without LTTng, that raises OrtStressError.
    """
    from ortstress.live.wrap import hooks

    if lttng:
        from ortstress.live.lttng.building import provider_library
        from ortstress.live.lttng.provider import load_provider

        library = Path(os.environ.get(LIBRARY_VARIABLE) or provider_library())
        load_provider(library)
        os.environ[LIBRARY_VARIABLE] = str(library)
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
