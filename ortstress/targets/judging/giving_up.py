"""Tells a call that gave up from one that went wrong.

A call is disturbed if a try of its failed, or a timeout expired only because another thread was slow. It may then
give up: raise, or return what it returns when the same wait is made to fail in a serial run.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.targets.judging.observations import AFTERWARDS, Observed, Request
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.values import RAISING, Disturbance, Result

# Nobody refuses a request with one of these.
_SLIPS = ("AttributeError", "TypeError", "NameError", "UnboundLocalError", "KeyError", "IndexError")
# The ways in which the calls that gave up may have taken effect, or not, that are tried.
_MOST_OUTCOMES = 16


@dataclass
class GivenUp:
    calls: list[Observed] = field(default_factory=list)
    # Those among them for which no serial run could show how the code gives up.
    unconfirmed: list[Observed] = field(default_factory=list)

    def has(self, call: Observed) -> bool:
        return any(call is each for each in self.calls)

    @property
    def are_all_outcomes_tried(self) -> bool:
        return bool(2 ** len(self.calls) <= _MOST_OUTCOMES)

    def outcomes(self, calls: Sequence[Observed]) -> Iterator[list[Observed]]:
        """The trial's calls, with each that gave up either left out, or done in full with any result."""
        count = len(self.calls)
        sizes = dict.fromkeys([0, count, *range(1, count)])
        choices = itertools.chain.from_iterable(itertools.combinations(self.calls, size) for size in sizes)
        last = max((call.end for call in calls if call.request.thread != AFTERWARDS), default=0)
        for done in itertools.islice(choices, _MOST_OUTCOMES):
            late = [dataclasses.replace(call, result=None, end=last, is_late=True) for call in done]
            yield [call for call in calls if not self.has(call)] + late


def made_to_fail(call: Observed) -> Observed:
    """With the request that meets, in a serial run, the failed waits that this call met."""
    met = call.result.disturbance if call.result else Disturbance()
    request = dataclasses.replace(call.request, failing=met.failed, interruption=met.interruption)
    return dataclasses.replace(call, request=request)


def find_given_up(oracle: Oracle, calls: Sequence[Observed]) -> GivenUp:
    found = GivenUp()
    for call in calls:
        result = call.result
        if result is None or result.is_stuck or call.request.thread == AFTERWARDS:
            continue
        is_beside_another = any(each is not call and each.begin < call.end and call.begin < each.end for each in calls)
        # Nobody waits for the answer of a call that was interrupted.
        if result.disturbance.interruption is not None or (result.is_refusal and is_beside_another):
            found.calls.append(call)
            continue
        if not result.disturbance.is_any:
            continue
        answers = list(_serial_answers(oracle, call, calls))
        if any(_is_refusal(oracle, call.request, result, *pair) for pair in answers):
            found.calls.append(call)
        elif _cannot_be_made_to_fail(result, answers) and not oracle.is_ordinary_answer(call):
            is_plain = result.raised not in ("", "AssertionError") and result.disturbance.timed_out_early
            found.calls.append(call)
            found.unconfirmed += [] if is_plain else [call]
    return found


def _serial_answers(oracle: Oracle, call: Observed, calls: Sequence[Observed]) -> Iterator[tuple[Result, Result]]:
    """After each likely past: what the call gives, and what it gives when its waits fail."""
    by_ends = sorted(calls, key=lambda each: each.end)
    pasts = [[each.request for each in by_ends if each.end < moment] for moment in (call.begin, call.end)]
    for past in dict.fromkeys(map(tuple, pasts)):
        ordinary = oracle.last_result([*past, call.request])
        refused = oracle.last_result([*past, made_to_fail(call).request])
        if ordinary is not None and refused is not None:
            yield ordinary, refused


def _is_refusal(oracle: Oracle, request: Request, actual: Result, ordinary: Result, refused: Result) -> bool:
    if refused.is_stuck or not refused.disturbance.was_made_to_fail or actual.raised != refused.raised:
        return False
    if actual.raised in _SLIPS and not (actual.disturbance.timed_out_early or actual.is_raised_on_purpose):
        return False
    # Only the part that marks a refusal is compared. The rest may tell how busy the service was.
    mark = RAISING if ordinary.is_stuck else next(oracle.differences(request, refused, ordinary), None)
    if mark == RAISING and actual.raised:
        return True
    wrong = list(oracle.differences(request, actual, refused))
    return mark is not None and not any(mark.startswith(path) or mark == RAISING for path in wrong)


def _cannot_be_made_to_fail(result: Result, answers: Sequence[tuple[Result, Result]]) -> bool:
    """As for a socket's timeout, a wait that serial runs never reach, or a loop of sleeps that has run out."""
    met = result.disturbance
    if result.raised in _SLIPS and not result.is_raised_on_purpose:
        return False
    if met.held_sleeps > 1 or (result.raised and met.held_sleeps + met.real_sleeps > 1):
        return True
    was_made_to_fail = any(refused.disturbance.was_made_to_fail for _, refused in answers)
    is_new = not answers or any(met.timeouts > ordinary.disturbance.timeouts for ordinary, _ in answers)
    return met.timed_out_early and is_new and (met.has_other_timeout or not was_made_to_fail)
