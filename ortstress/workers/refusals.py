"""How an error that is no finding travels from a worker to whoever asked it."""

import json
import tempfile
import traceback
from collections.abc import Awaitable

from ortstress.errors import BadInput, CannotRun, OrtStressError, Unavailable
from ortstress.model.channel import Channel

# The narrowest first.
_KINDS = (Unavailable, BadInput, CannotRun, OrtStressError)


async def answer(channel: Channel, work: Awaitable[object]) -> bool:
    """Sends the result, or the refusal. Returns False after a failure of our own, which is on stderr then."""
    try:
        channel.send("done", await work)
    except BrokenPipeError:
        return False
    except Exception as error:
        if (refusal := refusal_for(error)) is None:
            return False
        refuse(channel, refusal)
    return True


def refusal_for(error: Exception) -> OrtStressError | None:
    """None for a failure of our own, which is written to stderr."""
    cause: BaseException = error
    while isinstance(cause, BaseExceptionGroup):  # from a load's task group
        cause = cause.exceptions[0]
    if isinstance(cause, OSError | MemoryError):
        cause = CannotRun(f"the worker ran out of resources in {tempfile.gettempdir()}: {cause!r}")
    if isinstance(cause, OrtStressError):
        return cause
    traceback.print_exception(error)
    return None


def refuse(channel: Channel, error: OrtStressError) -> None:
    kind = next(kind for kind in _KINDS if isinstance(error, kind))
    channel.send("refused", {"message": str(error), "kind": kind.__name__})


def raise_refusal(tag: str, body: bytes) -> None:
    if tag == "refused":
        refusal = json.loads(body)
        raise next(kind for kind in _KINDS if kind.__name__ == refusal["kind"])(refusal["message"])
