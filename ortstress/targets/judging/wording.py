"""Words for what went wrong in the user's code, and for what could not be judged."""

import re
from collections.abc import Sequence

from ortstress.model.code import Failure
from ortstress.targets.judging.observations import Blockage, Observed, Request, ThreadError
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.values import RAISING, ROOT, Layout, Result, describe_difference

_LAST_FIELD = re.compile(r"(?:\.(\w+)|\['([^'\\]+)'\])$")
CHECK_FAILS = "the check fails"
NO_SERIAL_ORDER = (
    "some calls return only while another is in progress, so no serial order exists to compare their results with. "
    "Assert them in your functions, or in `check`."
)
TOO_MANY_ORDERS = "a trial had too many serial orders to try. Use fewer threads or steps to have every result judged."
UNSCHEDULED_THREAD = (
    "a thread that a native library started ran your Python outside the schedule, so a race with it would be missed. "
    "Add its package to `control`."
)
OUTSIDE_CUT_SHORT = (
    "a wait for a socket or another process went on for so long that what follows it was not raced in every way. "
    "Test with a stand-in that answers within a second."
)
NOT_REPEATABLE = (
    "one schedule made different choices in two runs, so a finding may not replay. "
    "The code probably depends on something that lasts from run to run, such as a file."
)
# By the place of an exception: who raised it, and what came of it.
FATES = {
    "thread": ("a thread that the code started", "dies of {}"),
    "task": ("a background task", "dies of {}"),
    "future": ("a background job", "raises {}, into a future that nobody reads"),
    "shutdown": ("the app's shutdown", "fails with {}"),
}


def gaps_of(oracle: Oracle) -> list[str]:
    gaps = []
    for function, paths in oracle.unsteady.items():
        for path in sorted(paths)[:3]:
            gaps.append(
                f"{function}: {path} differs between serial runs, and is not compared. Return only what should repeat."
            )
    for function in sorted({function for function, _ in oracle.lagging}):
        gaps.append(
            f"{function}: its result depends on how far the code's own threads have got, "
            "so any that a serial run gave is accepted. Wait for them in the function to have it compared strictly."
        )
    return gaps


def raised_beside_a_timer(request: Request, result: Result) -> str:
    return (
        f"{request.function} raises {result.raised} while a timer is at work. The `raise` is your own, "
        "so that is taken as meant. If it is not, make it an `assert`."
    )


def taken_as_giving_up(request: Request) -> str:
    return (
        f"{request.function} gave an unusual answer after it had waited in vain for a slow thread. "
        "That is taken as giving up, and is not compared. Raise an exception to give up, and it is known for sure."
    )


def depends_on_giving_up(request: Request) -> str:
    return (
        f"{request.function}: its result depends on whether an earlier call timed out or was refused, "
        "so it is not compared in those trials. Leave counts of failures out of what it returns."
    )


def differed_by_chance(request: Request) -> str:
    return (
        f"{request.function} gave an unusual answer on free threads, but the code draws random numbers that cannot "
        "be repeated, so that proves nothing. Draw them from `random` or `numpy.random`, inside the call."
    )


def came_afterwards(disturbed: Observed | None) -> str:
    if disturbed is None or disturbed.result is None:
        return "; this call came alone, after the others"
    how = disturbed.result.disturbance.interruption
    what = "timed out or been refused" if how is None else "lost its client" if how.disconnects else "been cancelled"
    return f"; this call came alone, after {disturbed.request} had {what}"


def check_failure(check: str | None, result: Result, also_serially: bool = False) -> Failure:
    reason = result.error.removeprefix("AssertionError: ")
    if reason == "AssertionError":
        reason = next((line.strip() for line in reversed(result.traceback.splitlines()) if "assert" in line), reason)
    also = "; it also fails when the calls are made one at a time" if also_serially else ""
    return Failure("assertion", CHECK_FAILS, f"{check} fails: {reason}{also}")


def thread_failure(error: ThreadError) -> Failure:
    subject, fate = FATES[error.place]
    cause = f"{'a started thread' if error.place == 'thread' else subject} raises {error.result.raised}"
    return Failure("run_error", cause, f"{subject} {fate.format(error.result.error)}", error.number, 0)


def describe_mismatch(oracle: Oracle, request: Request, actual: Result, expected: Result) -> str:
    """The words before "differs from" are the finding's cause."""
    path = next(oracle.differences(request, actual, expected), ROOT)
    path = ROOT if path == RAISING else path
    difference = describe_difference(actual.parts.get(path), expected.parts.get(path))
    where = "" if path == ROOT else f" at {path}"
    return f"the result of {request.function} differs from every serial order: {request} gives{where} {difference}"


def lone_field(oracle: Oracle, request: Request, actual: Result, expected: Result) -> str:
    """The key or attribute outside of which the two agree, unless nothing else would be left to compare."""
    paths = list(oracle.differences(request, actual, expected))
    names = {found[1] or found[2] if (found := _LAST_FIELD.search(path)) else "" for path in paths}
    if len(names) != 1 or "" in names:
        return ""
    rest = [path for path, part in expected.parts.items() if not isinstance(part, Layout)]
    # An app's status is no answer.
    has_more = any(not path.startswith((*paths, f"{ROOT}['status']")) for path in rest)
    return names.pop() if has_more and not actual.raised and paths != [f"{ROOT}['status']"] else ""


def describe_blockages(blockages: Sequence[Blockage]) -> str:
    # A started thread that idles is no part of it, unless only such threads are given.
    holders = [blockage.holder for blockage in blockages]
    involved = [each for each in blockages if each.is_caller or each.holder or each.thread in holders]
    return "deadlock: " + "; ".join(map(_describe_blockage, involved or blockages))


def _describe_blockage(blockage: Blockage) -> str:
    waits, holder = f"{blockage.thread} waits at {blockage.where or 'the return of its call'}", blockage.holder
    if holder is None:
        inside = f" in {blockage.inside}" if blockage.inside else ""
        return f"{waits}{inside}, and nothing is left to wake it"
    if holder == blockage.thread:
        return f"{waits} for a lock that it holds itself"
    if blockage.inside == "Thread.join":
        return f"{waits} for {holder} to end"
    return f"{waits} for a lock that {holder} {'never released' if blockage.is_abandoned else 'holds'}"
