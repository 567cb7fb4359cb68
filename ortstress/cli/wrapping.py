"""`wrap`."""

import os
import signal
from collections.abc import Sequence

from ortstress.errors import BadInput
from ortstress.live.lttng import LIBRARY_VARIABLE
from ortstress.live.lttng.building import provider_library, require_loadable
from ortstress.live.wrap import reach_children


def become(command: Sequence[str], lttng: bool) -> None:
    """The command takes this process's place, so its id, signals, streams and exit status are the program's own."""
    if lttng:
        library = provider_library()
        require_loadable(library)
        os.environ[LIBRARY_VARIABLE] = str(library)
    reach_children(os.environ)
    # Python ignores these as it starts, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(
            f"cannot run '{command[0]}': {reason}. Give the whole command, as in: ortstress wrap -- python server.py"
        ) from error
