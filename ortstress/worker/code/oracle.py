"""Whether some serial order of a trial's calls gives the results that the trial gave.

Serial results are kept in a tree, by the calls that came before. So an order is run once, and one that begins
wrongly is never finished. Orders that agree with the trial's own timing are tried first.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.worker.code.life import Ending
from ortstress.worker.code.serial import TIME, Conditions, Request, RunOrder, SerialRun
from ortstress.worker.code.values import Comparer, Result

# New serial runs for one search. Two threads of four calls each have 70 orders in all.
_MAX_RUNS = 80
# Fewer for a long program: this many calls in all.
_MAX_CALLS = 4000
# Equal answers to one request, after as many different pasts, show that it depends on none.
_STEADY_ANSWERS = 16
# Steps through known orders for one search, which cost no run.
_MAX_VISITS = 50_000
# A part that takes one of two values at random passes for steady once in 2 ** this.
_REPEATS = 8
# With started threads: as many again, and this many in all with timers, or once a result has depended on them.
_LAGGING_RUNS = 32
_MAX_KEPT_BYTES = 1 << 28


@dataclass(frozen=True)
class Observed:
    request: Request
    # None matches any result but being stuck.
    result: Result | None
    step: int = 0
    begin: int = 0
    end: int = 0


@dataclass
class Node:
    result: Result = field(default_factory=Result)
    following: dict[Request, "Node"] = field(default_factory=dict)
    # Of the run that ended here.
    ending: Ending | None = None


@dataclass
class Search:
    # The order that matches, and its last node.
    order: list[Request] | None = None
    last: Node | None = None
    # Whether every order was ruled out.
    is_exhausted: bool = False
    # The call that no order got past, and what it gave in the order that got furthest.
    culprit: Observed | None = None
    expected: Result | None = None


class Oracle:
    def __init__(self, run_order: RunOrder, comparer: Comparer) -> None:
        self.comparer = comparer
        # By function: the parts of its result that differ between serial runs of one order.
        self.unsteady: dict[str, set[str]] = defaultdict(set)
        # The other results that a call gives when started threads have got further, or less far.
        self.lagging: dict[tuple[str, str], list[Result]] = defaultdict(list)
        self._run_order = run_order
        self._root = Node()
        self._kept_bytes = 0
        self._repeated: set[tuple[Request, ...]] = set()
        self._has_started_threads = False

    def differences(self, request: Request, actual: Result, expected: Result) -> Iterator[str]:
        return self.comparer.differences(actual, expected, self.unsteady[request.function])

    def matches(self, observed: Observed, expected: Result) -> bool:
        request, actual = observed.request, observed.result
        if actual is None:
            return not expected.is_stuck
        if actual.is_stuck or expected.is_stuck:
            return actual.is_stuck == expected.is_stuck
        allowed = [expected, *self.lagging.get((request.function, request.argument), ())]
        return any(next(self.differences(request, actual, each), None) is None for each in allowed)

    def search(self, calls: Sequence[Observed], keeps_timing: bool) -> Search:
        """With `keeps_timing`, a call that ended before another began stays before it."""
        if self._kept_bytes > _MAX_KEPT_BYTES:
            self._root, self._kept_bytes = Node(), 0
        found, runs, depth = Search(), 0, -1
        waiting = sorted(calls, key=lambda call: call.end)
        stack = [(self._root, waiting, _candidates(waiting, keeps_timing))]
        order: list[Request] = []
        for _ in range(_MAX_VISITS):
            node, waiting, candidates = stack[-1]
            if not waiting or node.result.is_stuck:
                return Search(order, node)
            call = next(candidates, None)
            if call is None:
                stack.pop()
                if not stack:
                    found.is_exhausted = True
                    break
                order.pop()
                continue
            rest = [other for other in waiting if other is not call]
            if call.request not in node.following:
                if (runs := runs + 1) > min(_MAX_RUNS, 1 + _MAX_CALLS // len(calls)):
                    break
                self.run([*order, call.request, *(other.request for other in rest)], Conditions())
            # Missing if an earlier call, which did not get stuck before, did so this time.
            following = node.following.get(call.request)
            if following is not None and self.matches(call, following.result):
                order.append(call.request)
                stack.append((following, rest, _candidates(rest, keeps_timing)))
            elif following is not None and len(order) > depth and not following.result.is_stuck:
                depth, found.culprit, found.expected = len(order), call, following.result
        return found

    def complete_order(self, requests: Sequence[Request]) -> Search:
        """One in which every call returns, if there is any. `requests` is the order to try first."""
        return self.search([Observed(request, None, end=place) for place, request in enumerate(requests)], False)

    def find_stray(self, calls: Sequence[Observed]) -> Search:
        """Where the orders are too many: a call that did not give the one answer that its request gives serially."""
        answers: dict[str, list[Result]] = defaultdict(list)
        for order in (sorted(calls, key=lambda call: call.begin), sorted(calls, key=lambda call: call.end)):
            requests = [call.request for call in order]
            for request, result in zip(requests, self.run(requests, Conditions()).results, strict=False):
                answers[str(request)].append(result)
        for call in calls:
            serial = answers[str(call.request)]
            is_odd = len(serial) >= _STEADY_ANSWERS and not self.matches(call, serial[0])
            if is_odd and all(self.matches(Observed(call.request, other), serial[0]) for other in serial):
                return Search(culprit=call, expected=serial[0])
        return Search()

    def ending_of(self, order: Sequence[Request]) -> Ending | None:
        node = self._root
        for request in order:
            node = node.following.get(request) or Node()
        return node.ending or self.run(order, Conditions()).ending

    def run(self, order: Sequence[Request], conditions: Conditions) -> SerialRun:
        """Adds the run to the tree, and learns from where it differs from the runs before it."""
        run, node = self._run_order(order, conditions), self._root
        self._has_started_threads |= run.has_started_threads
        for request, result in zip(order, run.results, strict=False):
            if request not in node.following:
                if conditions.lag is not None:
                    return run
                node.following[request] = Node(result)
                self._kept_bytes += result.size
            node = node.following[request]
            if result.is_stuck or node.result.is_stuck:
                return run
            if conditions.lag is None:
                self.unsteady[request.function].update(list(self.differences(request, result, node.result)))
            elif result.raised and not node.result.raised:
                return run  # a call that fails because a started thread lags has lost a race with it
            elif not self.matches(Observed(request, result), node.result):
                self.lagging[request.function, request.argument] += [result, node.result]
        if conditions.lag is None:
            node.ending = node.ending or run.ending
        return run

    def learn_variation(self, order: Sequence[Request], seconds: float, more: Callable[[], bool]) -> bool:
        """Repeats an order as if calls took up to `seconds`, while `more` allows. False if that was done before."""
        if tuple(order) in self._repeated:
            return False
        self._repeated.add(tuple(order))
        for number in range(_REPEATS):
            if number < 2 or more():
                self.run(order, Conditions(stride=2 * seconds / (1 + number), spare_threads=1 + number % 3))
        has_spell = any(request.thread == TIME for request in order)
        for number in range(_LAGGING_RUNS if self._has_started_threads else 0):
            if number < 2 or (more() and (number < _REPEATS or self.lagging or has_spell)):
                self.run(order, Conditions(lag=random.Random(number), lag_seconds=seconds))
        return True


def _candidates(waiting: Sequence[Observed], keeps_timing: bool) -> Iterator[Observed]:
    """The calls that may come next. A stuck one ends the order, so it waits for all that returned."""
    returned = [call for call in waiting if call.result is None or not call.result.is_stuck]
    threads = set()
    for call in returned or waiting:
        is_too_late = keeps_timing and call.begin > waiting[0].end
        if call.request.thread not in threads and not is_too_late:
            yield call
        threads.add(call.request.thread)
