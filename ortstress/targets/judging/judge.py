"""Turns what the serial orders say of a trial into failures and gaps.

The search cuts programs down, and a part of a program may block, or fail its `check`, with no fault in the code.
So those count only in the whole program, or where the same calls made one at a time do better.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ortstress.model.code import CodeRecord, Failure
from ortstress.model.history import Call
from ortstress.model.steps import SendRequest
from ortstress.targets.judging import wording
from ortstress.targets.judging.giving_up import GivenUp, find_given_up, made_to_fail
from ortstress.targets.judging.observations import AFTERWARDS, TIME, Blockage, Ending, Observed, Request, Seen
from ortstress.targets.judging.oracle import Oracle, Search
from ortstress.targets.judging.values import ROOT, Result

# A slow set-up cuts the repeats of a serial order short.
_LEARNING_SECONDS = 3.0


@dataclass(frozen=True)
class Circumstances:
    check: str | None
    # Whether the trial made all the program's calls, and whether it made them one at a time.
    has_every_call: bool
    is_serial: bool
    # Runs its schedule again, with other random numbers in the started threads. None for free threads.
    run_again: Callable[[], Seen] | None


class Judge:
    def __init__(self, oracle: Oracle, seen: Seen, calls: Sequence[Call], circumstances: Circumstances) -> None:
        self.record = CodeRecord()
        self._oracle = oracle
        self._seen = seen
        self._calls = {(call.thread, call.step): call for call in calls}
        self._circumstances = circumstances
        self._is_whole = circumstances.has_every_call and not seen.has_jumps
        self._program = [call for call in seen.calls if call.request.thread != AFTERWARDS]
        self._by_ends = _by_ends(self._program)
        self._given_up = GivenUp()

    def judge(self) -> CodeRecord:
        if self._seen.ending is None:
            self._judge_blockages()
        else:
            self._judge_ending(self._seen.ending, self._judge_results())
        self.record.gaps += wording.gaps_of(self._oracle)
        return self.record

    def _search(self, keeps_timing: bool) -> Search:
        """Over the ways in which the calls that gave up may have taken effect. Without an order, the first search."""
        searches = []
        for calls in self._given_up.outcomes(self._seen.calls):
            searches.append(self._oracle.search(calls, keeps_timing))
            if searches[-1].order is not None:
                return searches[-1]
        is_exhausted = self._given_up.are_all_outcomes_tried and all(each.is_exhausted for each in searches)
        return replace(max(searches, key=lambda each: each.depth), is_exhausted=is_exhausted)

    def _find_given_up(self) -> None:
        self._given_up = find_given_up(self._oracle, self._seen.calls)

    def _judge_results(self) -> list[Request] | None:
        """Returns the serial order that is most like the trial."""
        oracle = self._oracle
        if (timed := self._search(keeps_timing=True)).order is not None:
            return timed.order
        complete = oracle.complete_order(self._by_ends).order
        if complete is None:
            self.record.gaps.append(wording.NO_SERIAL_ORDER)
            self._find_given_up()
            self._blame_assertions()
            return None
        for learn in (self._find_given_up, lambda: self._learn_variation(complete), self._learn_chance):
            learn()
            if (timed := self._search(keeps_timing=True)).order is not None:
                break
        found = timed if timed.order is not None or not timed.is_exhausted else self._search(keeps_timing=False)
        if found.order is not None:
            self.record.gaps += [wording.taken_as_giving_up(call.request) for call in self._given_up.unconfirmed]
        elif timed.is_exhausted:
            self._blame(timed if timed.culprit else found)
        elif (stray := oracle.find_stray(next(self._given_up.outcomes(self._program)))).culprit is not None:
            self._blame(stray)
        else:
            self.record.gaps.append(wording.TOO_MANY_ORDERS)
        return complete if found.order is None else found.order

    def _learn_variation(self, complete: list[Request]) -> None:
        afterwards = [call.request for call in self._seen.calls if call.request.thread == AFTERWARDS]
        order, deadline = _with_timers_first(complete) + afterwards, time.monotonic() + _LEARNING_SECONDS
        if self._oracle.learn_variation(order, self._seen.seconds, lambda: time.monotonic() < deadline):
            self._find_given_up()

    def _learn_chance(self) -> None:
        """What differs between two runs of one schedule does not follow from it."""
        run_again = self._circumstances.run_again
        if run_again is None or not self._seen.draws_unrepeatably:
            return
        again = {(call.request, call.step): call.result for call in run_again().calls}
        for call in self._seen.calls:
            other = again.get((call.request, call.step))
            if (
                call.result
                and other
                and not (other.is_stuck or call.result.is_stuck or self._oracle.whose_answer(call))
            ):
                self._oracle.note_variation(call.request, call.result, other)

    def _blame_assertions(self) -> None:
        for observed in self._program:
            has_given_up = self._given_up.has(observed)
            if observed.result is not None and observed.result.raised == "AssertionError" and not has_given_up:
                self._blame_error(observed, observed.result)

    def _blame(self, search: Search) -> None:
        observed, expected = self._with_anothers_answer() or (search.culprit, search.expected)
        if observed is None or expected is None or observed.result is None:
            self.record.gaps.append(wording.NO_SERIAL_ORDER)
        elif observed.result.is_stuck:
            self._blame_hang(observed, self._seen.blockages)
        elif observed.result.raised and observed.result.raised != expected.raised:
            self._blame_error(observed, observed.result)
        elif gap := self._excuse_for(observed, observed.result, expected):
            self.record.gaps.append(gap)
        else:
            self._blame_mismatch(observed, observed.result, expected)

    def _with_anothers_answer(self) -> tuple[Observed, Result] | None:
        """A request that got the answer of another is the real fault, whatever else no order explains."""
        for call in self._seen.calls:
            is_request = isinstance(call.request.action, SendRequest) and not self._given_up.has(call)
            if is_request and self._oracle.whose_answer(call) and (usual := self._oracle.usual_answer(call.request)):
                return call, usual
        return None

    def _excuse_for(self, observed: Observed, actual: Result, expected: Result) -> str:
        oracle, request = self._oracle, observed.request
        if oracle.whose_answer(observed) is not None:
            return ""
        if self._seen.draws_unrepeatably and self._circumstances.run_again is None:
            return wording.differed_by_chance(request)
        # The code may count its own failures. Any other trace that giving up leaves behind is a fault.
        pairs = [
            (actual.parts.get(path), expected.parts.get(path)) for path in oracle.differences(request, actual, expected)
        ]
        if not all(
            type(one) is type(other) is int and abs(one - other) <= len(self._seen.calls) for one, other in pairs
        ):
            return ""
        as_disturbed = [made_to_fail(call) for call in self._seen.calls]
        if any(call.request.is_disturbed for call in as_disturbed) and oracle.search(as_disturbed, False).order:
            return wording.depends_on_giving_up(request)
        return ""

    def _gave_the_same(self, other: Observed, observed: Observed) -> bool:
        return other.result is not None and self._oracle.matches(observed, other.result)

    def _blame_mismatch(self, observed: Observed, actual: Result, expected: Result) -> None:
        request = observed.request
        message = wording.describe_mismatch(self._oracle, request, actual, expected)
        others = [call for call in self._program if str(call.request) != str(request)]
        twins = [call.request for call in others if self._gave_the_same(call, observed)]
        if twins and actual.parts.get(ROOT) is not None:
            message += f"; {twins[0]} gave the same"
        elif owner := self._oracle.whose_answer(observed):
            message += f"; that is the answer of {owner}"
        else:
            self.record.differing_field = wording.lone_field(self._oracle, request, actual, expected)
        if request.thread == AFTERWARDS:
            cause = f"the result of {request.function} afterwards"
            self.record.failures.append(Failure("wrong_output", cause, f"{message}{self._when(observed)}"))
        else:
            self._calls[request.thread, observed.step].mismatch = message

    def _when(self, observed: Observed) -> str:
        if observed.request.thread != AFTERWARDS:
            return ""
        disturbed = [call for call in self._program if call.result and call.result.may_have_given_up]
        return wording.came_afterwards(disturbed[0] if disturbed else None)

    def _blame_error(self, observed: Observed, result: Result) -> None:
        request = observed.request
        if result.is_raised_on_purpose and self._seen.had_timers:
            self.record.gaps.append(wording.raised_beside_a_timer(request, result))
            return
        kind = "assertion" if result.raised == "AssertionError" else "run_error"
        message = f"{request} raises {result.error}, which no serial order explains{self._when(observed)}"
        self._fail(Failure(kind, f"{request.function} raises {result.raised}", message, *_place_of(observed)), result)

    def _blame_hang(self, stuck: Observed, blockages: Sequence[Blockage], more: str = "") -> None:
        cause = "a lock" if any(blockage.holder for blockage in blockages) else "a wait"
        message = wording.describe_blockages(blockages) + self._when(stuck) + more
        if self._given_up.calls and stuck.request.thread != AFTERWARDS:
            message += f"; {self._given_up.calls[0].request} had given up"
        self.record.failures.append(Failure("hang", cause, message, *_place_of(stuck)))

    def _judge_ending(self, ending: Ending, order: list[Request] | None) -> None:
        unfinished = [each for each in ending.waiting if each.holder or each.where]
        if ending.failed_check is None and not ending.thread_errors and not unfinished:
            return
        orders = [] if order is None else _wherever_timers_run([each for each in order if each.thread != AFTERWARDS])
        serial = self._endings_of(orders)
        # The same calls with the same waits failing show what giving up leaves behind.
        gave_up = [call for call in self._program if call.result and _was_cut_short(call.result)]
        disturbed = self._endings_of([_by_ends(map(made_to_fail, self._program))] if gave_up else [])
        if (failed := ending.failed_check) is not None:
            fails_serially = any(each.failed_check is not None for each in serial)
            is_excused = any(each.failed_check for each in disturbed) or (fails_serially and self._given_up.calls)
            if not is_excused and (self._is_whole or (serial and not fails_serially)):
                self._fail(wording.check_failure(self._circumstances.check, failed, fails_serially), failed)
        usual = {error.result.raised for each in serial for error in each.thread_errors}
        for error in ending.thread_errors:
            has_given_up = error.was_disturbed and error.result.raised in ("TimeoutError", "Empty", "Full")
            if error.result.raised not in usual and not has_given_up and (serial or self._is_whole):
                self._fail(wording.thread_failure(error), error.result)
        if serial and not self.record.failures:
            self._judge_background(unfinished, serial + disturbed)

    def _endings_of(self, orders: Iterable[Sequence[Request]]) -> list[Ending]:
        return [ending for ending in map(self._oracle.ending_of, orders) if ending is not None]

    def _judge_background(self, waiting: Sequence[Blockage], serial: Sequence[Ending]) -> None:
        """A started thread is stuck if it waits where none does after a serial run, and is no idle worker."""
        usual = {blockage.where for ending in serial for blockage in ending.waiting}
        ends = set.intersection(*(ending.finished for ending in serial))
        stuck = [each for each in waiting if each.where not in usual and (each.holder or each.function in ends)]
        if stuck:
            cause = "a lock, in the background" if any(each.holder for each in stuck) else "a wait, in the background"
            self.record.failures.append(Failure("hang", cause, wording.describe_blockages(stuck), stuck[0].number, 0))

    def _judge_blockages(self) -> None:
        seen, circumstances = self._seen, self._circumstances
        # What the stuck threads never got to is no part of the comparison.
        can_finish = self._oracle.complete_order(self._by_ends).order is not None
        self._find_given_up()
        is_new = can_finish and self._search(keeps_timing=False).order is None
        # A call that has given up is missing, as it is from a part of the program.
        must_finish = circumstances.has_every_call and not self._given_up.calls
        if is_new or (must_finish and not (circumstances.is_serial and can_finish)) or self._is_stuck_by_a_jump():
            stuck = next((call for call in seen.calls if call.result and call.result.is_stuck), seen.calls[-1])
            more = "; time had jumped at `idle`" if seen.has_jumps else ""
            more += "" if can_finish else "; it fails serially"
            self._blame_hang(stuck, seen.blockages, more)

    def _is_stuck_by_a_jump(self) -> bool:
        """With no jump of time, the same calls can all return, and in no order do these ones get stuck."""
        if not self._seen.has_jumps:
            return False
        calls = [call for call in self._seen.calls if call.request.thread != TIME]
        # A jump may rightly change what the others return.
        stuck_only = [call if call.result and call.result.is_stuck else replace(call, result=None) for call in calls]
        can_finish = self._oracle.complete_order([call.request for call in calls]).order is not None
        return can_finish and self._oracle.search(stuck_only, keeps_timing=False).order is None

    def _fail(self, failure: Failure, result: Result) -> None:
        self.record.failures.append(failure)
        self.record.tracebacks += f"{result.traceback}\n"


def _was_cut_short(result: Result) -> bool:
    return result.disturbance.timed_out_early or result.disturbance.interruption is not None


def _by_ends(calls: Iterable[Observed]) -> list[Request]:
    return [call.request for call in sorted(calls, key=lambda call: call.end)]


def _place_of(observed: Observed) -> tuple[int | None, int | None]:
    return (None, None) if observed.request.thread < 0 else (observed.request.thread, observed.step)


def _with_timers_first(order: list[Request]) -> list[Request]:
    """Each straight after its jump, so that a lagging run finds it halfway through its work."""
    timing = [request for request in order if request.thread == TIME]
    jumps, moved = iter(zip(timing[::2], timing[1::2], strict=True)), []
    for request in order:
        if request.thread != TIME:
            moved.append(request)
        elif request.action is not None:
            moved += next(jumps)
    return moved


def _wherever_timers_run(order: list[Request]) -> list[list[Request]]:
    """The order, and those with a jump's requests elsewhere. Results seldom tell where they were; the state may."""
    orders = [order]
    places = [place for place, request in enumerate(order) if request.thread == TIME]
    for jump, timer in zip(places[::2], places[1::2], strict=True):
        rest = [request for place, request in enumerate(order) if place not in (jump, timer)]
        for early, late in itertools.combinations_with_replacement(range(len(rest) + 1), 2):
            orders.append([*rest[:early], order[jump], *rest[early:late], order[timer], *rest[late:]])
    return orders
