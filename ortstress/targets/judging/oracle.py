"""Whether some serial order of a trial's calls gives the results that the trial gave.

Serial results are kept in a tree, by the calls that came before. So an order is run once, and one that begins
wrongly is never finished. Orders that agree with the trial's own timing are tried first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.targets.judging.observations import AFTERWARDS, TIME, Conditions, Ending, Observed, Request, Seen
from ortstress.targets.judging.values import Comparer, Result, bits_of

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
_KEPT_ANSWERS = 16


RunOrder = Callable[[Sequence[Request], Conditions], Seen]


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
    # How many calls that order got past.
    depth: int = -1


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
        # By request: its different serial results.
        self._answers: dict[str, list[Result]] = defaultdict(list)
        # The functions whose results do not repeat to the bit.
        self._rounds_unevenly: set[str] = set()

    def differences(self, request: Request, actual: Result, expected: Result, exactly: bool = False) -> Iterator[str]:
        """The tolerance never lets one serial answer pass for another, unless the user has chosen it."""

        def must_be_exact(path: str, part: object) -> bool:
            if exactly or not self._is_exact(request):
                return exactly
            return any(bits_of(each.parts.get(path)) == bits_of(part) for each in self._answers.get(str(request), ()))

        return self.comparer.differences(actual, expected, self.unsteady[request.function], must_be_exact)

    def _is_exact(self, request: Request) -> bool:
        return self.comparer.rtol is self.comparer.atol is None and request.function not in self._rounds_unevenly

    def matches(self, observed: Observed, expected: Result, exactly: bool = False) -> bool:
        request, actual = observed.request, observed.result
        if actual is None:
            return not expected.is_stuck
        if actual.is_stuck or expected.is_stuck:
            return actual.is_stuck == expected.is_stuck
        allowed = [expected, *self.lagging.get((request.function, request.argument), ())]
        return any(next(self.differences(request, actual, each, exactly), None) is None for each in allowed)

    def search(self, calls: Sequence[Observed], keeps_timing: bool) -> Search:
        """With `keeps_timing`, a call that ended before another began stays before it."""
        # A search to the bit comes upon the other serial answers, which the tolerance must then not hide.
        if all(self._is_exact(call.request) for call in calls):
            found = self._search(calls, keeps_timing, exactly=True)
            if found.order is not None:
                return found
        return self._search(calls, keeps_timing, exactly=False)

    def _search(self, calls: Sequence[Observed], keeps_timing: bool, exactly: bool) -> Search:
        if self._kept_bytes > _MAX_KEPT_BYTES:
            self._root, self._kept_bytes = Node(), 0
        found, runs = Search(), 0
        waiting = sorted(calls, key=lambda call: (call.request.thread == AFTERWARDS, call.end))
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
            if following is not None and self.matches(call, following.result, exactly):
                order.append(call.request)
                stack.append((following, rest, _candidates(rest, keeps_timing)))
            elif following is not None and len(order) > found.depth and not following.result.is_stuck:
                found.depth, found.culprit, found.expected = len(order), call, following.result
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
        node = self._node_of(order)
        return (node and node.ending) or self.run(order, Conditions()).ending

    def last_result(self, order: Sequence[Request]) -> Result | None:
        """None if an earlier call gets stuck."""
        if self._node_of(order) is None:
            self.run(order, Conditions())
        node = self._node_of(order)
        return None if node is None else node.result

    def _node_of(self, order: Sequence[Request]) -> Node | None:
        node: Node | None = self._root
        for request in order:
            node = node and node.following.get(request)
        return node

    def is_ordinary_answer(self, call: Observed) -> bool:
        """Whether any request has given this result in a serial run with no wait made to fail."""
        return any(self.matches(call, each) for answers in self._answers.values() for each in answers)

    def usual_answer(self, request: Request) -> Result | None:
        return next(iter(self._answers.get(str(request), ())), None)

    def whose_answer(self, call: Observed) -> str | None:
        """Another request that has given this call's result serially, if its own never has."""
        matching = {
            name for name, answers in self._answers.items() if any(self.matches(call, each) for each in answers)
        }
        return None if str(call.request) in matching else min(matching, default=None)

    def run(self, order: Sequence[Request], conditions: Conditions) -> Seen:
        seen = self._run_order(order, conditions)
        self.add(order, seen, lags=conditions.lag is not None)
        return seen

    def add(self, order: Sequence[Request], seen: Seen, lags: bool = False) -> None:
        """Adds a run to the tree, and learns from where it differs from the runs before it."""
        node = last_of_program = self._root
        self._has_started_threads |= seen.has_started_threads
        is_ordinary = not any(request.is_disturbed for request in order)
        for request, result in zip(order, seen.results, strict=False):
            if request not in node.following:
                if lags:
                    return
                node.following[request] = Node(result)
                self._keep(request, result, is_ordinary)
            node = node.following[request]
            last_of_program = last_of_program if request.thread == AFTERWARDS else node
            if result.is_stuck or node.result.is_stuck:
                break
            if not lags:
                self.note_variation(request, result, node.result)
            elif result.raised and not node.result.raised:
                return  # a call that fails because a started thread lags has lost a race with it
            elif not self.matches(Observed(request, result), node.result):
                self.lagging[request.function, request.argument] += [result, node.result]
        if not lags:
            last_of_program.ending = last_of_program.ending or seen.ending

    def _keep(self, request: Request, result: Result, is_ordinary: bool) -> None:
        self._kept_bytes += result.size
        if is_ordinary and not result.is_stuck and request.thread != TIME:
            answers = self._answers[str(request)]
            if not any(self.matches(Observed(request, result), each, exactly=True) for each in answers):
                answers[_KEPT_ANSWERS - 1 :] = [result]

    def note_variation(self, request: Request, one: Result, other: Result) -> None:
        """Two results that the same past has given."""
        if not self.matches(Observed(request, one), other, exactly=True):
            self._rounds_unevenly.add(request.function)
            self.unsteady[request.function].update(list(self.differences(request, one, other)))

    def learn_variation(self, order: Sequence[Request], seconds: float, more: Callable[[], bool]) -> bool:
        """Repeats an order as if calls took up to `seconds`, while `more` allows. False if that was done before."""
        if tuple(order) in self._repeated:
            return False
        self._repeated.add(tuple(order))
        for number in range(_REPEATS):
            if number < 2 or more():
                self.run(
                    order, Conditions(stride=2 * seconds / (1 + number), spare_blocks=1 + number % 3, seed=1 + number)
                )
        has_jump = any(request.thread == TIME for request in order)
        for number in range(_LAGGING_RUNS if self._has_started_threads else 0):
            if number < 2 or (more() and (number < _REPEATS or self.lagging or has_jump)):
                self.run(order, Conditions(lag=number, lag_seconds=seconds))
        return True


def _candidates(waiting: Sequence[Observed], keeps_timing: bool) -> Iterator[Observed]:
    """The calls that may come next. A stuck one ends the order, so it waits for all that returned."""
    returned = [call for call in waiting if call.result is None or not call.result.is_stuck]
    threads = set() if all(call.request.thread == AFTERWARDS for call in waiting) else {AFTERWARDS}
    for call in returned or waiting:
        is_too_late = keeps_timing and call.begin > waiting[0].end
        if call.request.thread not in threads and not is_too_late:
            yield call
        if not call.is_late:
            threads.add(call.request.thread)
