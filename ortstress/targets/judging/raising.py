"""What the user's code raised, as a result."""

import dis
import traceback

from ortstress.adapters.world import OURS, world
from ortstress.targets.judging.values import Result, result_of_error

_RAISE = dis.opmap["RAISE_VARARGS"]
_PLUMBING = (OURS, "<frozen importlib")


def result_of_raised(error: BaseException) -> Result:
    result = result_of_error(error, users_traceback(error))
    result.is_raised_on_purpose = _is_on_purpose(error)
    return result


def users_traceback(error: BaseException) -> str:
    """Without ortstress's own frames."""
    summary = traceback.TracebackException.from_exception(error, lookup_lines=False)
    link: traceback.TracebackException | None = summary
    while link is not None:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
        link = link.__cause__ or link.__context__
    return "".join(summary.format()).rstrip()


def _is_on_purpose(error: BaseException) -> bool:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, AssertionError):
        return False
    code = last.tb_frame.f_code
    return code.co_code[last.tb_lasti] == _RAISE and world.label_of(code.co_filename) is not None
