"""Turns what the serial orders say of a trial into failures and gaps.

The search cuts programs down, and a part of a program may block, or fail its `check`, with no fault in the code.
So those count only in the whole program, or where the same calls made one at a time do better.
"""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortstress.data.code import CodeRecord, Failure
from ortstress.data.history import Call
from ortstress.worker.code.life import Ending
from ortstress.worker.code.oracle import Observed, Oracle, Search
from ortstress.worker.code.serial import TIME, Request
from ortstress.worker.code.values import RAISING, ROOT, Result, describe_difference
from ortstress.worker.code.world import Blockage

# A slow set-up cuts the repeats of a serial order short.
_LEARNING_SECONDS = 3.0
NO_SERIAL_ORDER = (
    "some calls return only while another is in progress, so no serial order exists to compare their results with. "
    "Assert them in your functions, or in `check`."
)
_TOO_MANY_ORDERS = "a trial had too many serial orders to try. Use fewer threads or steps to have every result judged."


@dataclass
class Seen:
    """What one trial did."""

    calls: Sequence[Observed]
    ending: Ending | None
    blockages: Sequence[Blockage]
    # How long it took, on the clock that the code saw.
    seconds: float
    is_whole: bool
    is_serial: bool = False
    # Whether a started thread's timeout expired in an idle spell.
    had_timers: bool = False
    # Whether it made the whole program's calls, even if time jumped between them.
    has_every_call: bool = False


class Judge:
    def __init__(self, oracle: Oracle, seen: Seen, calls: Sequence[Call], check: str | None) -> None:
        self.record = CodeRecord()
        self._oracle = oracle
        self._seen = seen
        self._calls = {(call.thread, call.step): call for call in calls}
        self._check = check
        self._by_ends = [call.request for call in sorted(seen.calls, key=lambda call: call.end)]

    def judge(self) -> CodeRecord:
        if self._seen.ending is None:
            self._judge_blockages()
        else:
            self._judge_ending(self._seen.ending, self._judge_results())
        self.record.gaps += gaps_of(self._oracle)
        return self.record

    def _judge_results(self) -> list[Request] | None:
        """Returns the serial order that is most like the trial."""
        oracle, calls = self._oracle, self._seen.calls
        timed = oracle.search(calls, keeps_timing=True)
        if timed.order is not None:
            return timed.order
        complete = oracle.complete_order(self._by_ends).order
        if complete is None:
            self.record.gaps.append(NO_SERIAL_ORDER)
            self._blame_assertions()
            return None
        repeated, deadline = _with_timers_first(complete), time.monotonic() + _LEARNING_SECONDS
        if oracle.learn_variation(repeated, self._seen.seconds, lambda: time.monotonic() < deadline):
            timed = oracle.search(calls, keeps_timing=True)
        if timed.order is None and not timed.is_exhausted:
            stray = oracle.find_stray(calls)
            if stray.culprit is None:
                self.record.gaps.append(_TOO_MANY_ORDERS)
            else:
                self._blame(stray)
            return complete
        found = timed.order or oracle.search(calls, keeps_timing=False).order
        if found is None:
            self._blame(timed if timed.culprit else oracle.search(calls, keeps_timing=False))
        return found or complete

    def _blame_assertions(self) -> None:
        for observed in self._seen.calls:
            if observed.result is not None and observed.result.raised == "AssertionError":
                self._blame_error(observed, observed.result)

    def _blame(self, search: Search) -> None:
        observed, expected = search.culprit, search.expected
        if observed is None or expected is None or observed.result is None:
            self.record.gaps.append(NO_SERIAL_ORDER)
        elif observed.result.raised and observed.result.raised != expected.raised:
            self._blame_error(observed, observed.result)
        else:
            call = self._calls[observed.request.thread, observed.step]
            call.mismatch = describe_mismatch(self._oracle, observed.request, observed.result, expected)
            twins = [other.request for other in self._seen.calls if self._gave_the_same(other, observed)]
            if twins and observed.result.parts.get(ROOT) is not None:
                call.mismatch += f"; {twins[0]} gave the same"

    def _gave_the_same(self, other: Observed, observed: Observed) -> bool:
        is_another_call = str(other.request) != str(observed.request)
        return is_another_call and other.result is not None and self._oracle.matches(observed, other.result)

    def _blame_error(self, observed: Observed, result: Result) -> None:
        request = observed.request
        if result.is_raised_on_purpose and self._seen.had_timers:
            self.record.gaps.append(
                f"{request.function} raises {result.raised} while a timer is at work. The `raise` is your own, "
                "so that is taken as meant. If it is not, make it an `assert`."
            )
            return
        kind = "assertion" if result.raised == "AssertionError" else "run_error"
        message = f"{request} raises {result.error}, which no serial order explains"
        cause = f"{request.function} raises {result.raised}"
        self._fail(Failure(kind, cause, message, request.thread, observed.step), result)

    def _judge_ending(self, ending: Ending, order: list[Request] | None) -> None:
        if ending.failed_check is None and not ending.thread_errors:
            return
        orders = [] if order is None else _wherever_timers_run(order)
        serial = [each for each in map(self._oracle.ending_of, orders) if each is not None]
        failed = ending.failed_check
        fails_serially = any(each.failed_check is not None for each in serial)
        if failed is not None and (self._seen.is_whole or (serial and not fails_serially)):
            self._fail(check_failure(self._check, failed, fails_serially), failed)
        usual = {result.raised for each in serial for _, result in each.thread_errors}
        for guest, result in ending.thread_errors:
            if result.raised not in usual and (serial or self._seen.is_whole):
                self._fail(thread_failure(guest.index, result), result)

    def _judge_blockages(self) -> None:
        seen = self._seen
        # What the stuck threads never got to is no part of the comparison.
        can_finish = self._oracle.complete_order(self._by_ends).order is not None
        search = self._oracle.search(seen.calls, keeps_timing=False)
        is_new = can_finish and search.order is None
        if is_new or (seen.has_every_call and not (seen.is_serial and can_finish)) or self._is_stuck_by_a_jump():
            stuck = next((call for call in seen.calls if call.result and call.result.is_stuck), seen.calls[-1])
            cause = "a lock" if any(blockage.holder for blockage in seen.blockages) else "a wait"
            message = describe_blockages(seen.blockages) + ("" if can_finish else "; it fails serially")
            self.record.failures.append(Failure("hang", cause, message, stuck.request.thread, stuck.step))

    def _is_stuck_by_a_jump(self) -> bool:
        """With no jump of time, the same calls can all return, and in no order do these ones get stuck."""
        calls = [call for call in self._seen.calls if call.request.thread != TIME]
        if len(calls) == len(self._seen.calls):
            return False
        # A jump may rightly change what the others return.
        stuck_only = [call if call.result and call.result.is_stuck else replace(call, result=None) for call in calls]
        can_finish = self._oracle.complete_order([call.request for call in calls]).order is not None
        return can_finish and self._oracle.search(stuck_only, keeps_timing=False).order is None

    def _fail(self, failure: Failure, result: Result) -> None:
        self.record.failures.append(failure)
        self.record.tracebacks += f"{result.traceback}\n"


def _with_timers_first(order: list[Request]) -> list[Request]:
    """Each straight after its jump, so that a lagging run finds it halfway through its work."""
    timing = [request for request in order if request.thread == TIME]
    spells, moved = iter(zip(timing[::2], timing[1::2], strict=True)), []
    for request in order:
        if request.thread != TIME:
            moved.append(request)
        elif request.action is not None:
            moved += next(spells)
    return moved


def _wherever_timers_run(order: list[Request]) -> list[list[Request]]:
    """The order, and those with a spell's requests elsewhere. Results seldom tell where they were; the state may."""
    orders = [order]
    places = [place for place, request in enumerate(order) if request.thread == TIME]
    for jump, timer in zip(places[::2], places[1::2], strict=True):
        rest = [request for place, request in enumerate(order) if place not in (jump, timer)]
        for early, late in itertools.combinations_with_replacement(range(len(rest) + 1), 2):
            orders.append([*rest[:early], order[jump], *rest[early:late], order[timer], *rest[late:]])
    return orders


def check_failure(check: str | None, result: Result, also_serially: bool = False) -> Failure:
    reason = result.error.removeprefix("AssertionError: ")
    if reason == "AssertionError":
        reason = next((line.strip() for line in reversed(result.traceback.splitlines()) if "assert" in line), reason)
    also = "; it also fails when the calls are made one at a time" if also_serially else ""
    return Failure("assertion", "the check fails", f"{check} fails: {reason}{also}")


def thread_failure(index: int | None, result: Result) -> Failure:
    message = f"a thread that the code started dies of {result.error}"
    return Failure("run_error", f"a started thread raises {result.raised}", message, index, 0)


def describe_mismatch(oracle: Oracle, request: Request, actual: Result, expected: Result) -> str:
    """The words before "differs from" are the finding's cause."""
    path = next(oracle.differences(request, actual, expected), ROOT)
    path = ROOT if path == RAISING else path
    difference = describe_difference(actual.parts.get(path), expected.parts.get(path))
    where = "" if path == ROOT else f" at {path}"
    return f"the result of {request.function} differs from every serial order: {request} gives{where} {difference}"


def describe_blockages(blockages: Sequence[Blockage]) -> str:
    # A started thread that idles is no part of it.
    holders = [blockage.holder for blockage in blockages]
    involved = [each for each in blockages if each.guest.is_caller or each.holder or each.guest in holders]
    return "deadlock: " + "; ".join(map(_describe_blockage, involved))


def _describe_blockage(blockage: Blockage) -> str:
    guest, holder = blockage.guest, blockage.holder
    waits = f"{guest.name} waits at {blockage.where or 'the return of its call'}"
    if holder is None:
        inside = f" in {blockage.inside}" if blockage.inside else ""
        return f"{waits}{inside}, and nothing is left to wake it"
    if holder is guest:
        return f"{waits} for a lock that it holds itself"
    return f"{waits} for a lock that {holder.name} {'never released' if blockage.is_abandoned else 'holds'}"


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
