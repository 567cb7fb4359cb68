"""What a load can expect of each call. Its state lives on, so only what does not depend on the past is compared."""

import dataclasses
from collections import defaultdict

from ortstress.model.code import CodePlan
from ortstress.model.history import Call
from ortstress.targets.inventory import every_request
from ortstress.targets.judging.observations import Conditions, Request, Seen
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.values import Result
from ortstress.targets.judging.wording import NO_SERIAL_ORDER, describe_mismatch, gaps_of

# Passes over the program, so that state which builds up has shown itself.
_PASSES = 4
# As if calls took this long: longer than any that a load lets pass, and long enough for most caches to expire.
_STRIDE_SECONDS = 100.0
# Code that draws random numbers gets more calls, as time allows, so that its rare answers have shown themselves.
_RANDOM_CALLS, _RANDOM_SECONDS = 2000, 3.0


class Expectations:
    def __init__(self, plan: CodePlan, oracle: Oracle) -> None:
        """`oracle` is one of its own, since it learns to ignore more than a trial's may."""
        self._oracle = oracle
        self._results: dict[tuple[str, str], Result] = {}
        self._raises: dict[str, set[str]] = defaultdict(set)
        requests = every_request(plan)
        order = oracle.complete_order(requests).order
        self._is_comparable = order is not None
        # A check that counts the calls of one pass cannot hold after many.
        self.can_check = self._is_comparable
        self._has_check = plan.check is not None
        if order is not None:
            first, passes = self._run(order * _PASSES, Conditions()), _PASSES
            if first.draws_random or first.draws_unrepeatably:
                calls = min(_RANDOM_CALLS, _RANDOM_SECONDS / max(first.slowest_call_seconds, 1e-6))
                passes = max(passes, int(calls / len(order)))
            self._run(order * passes, Conditions(stride=_STRIDE_SECONDS, spare_blocks=1, seed=1))

    def _run(self, order: list[Request], conditions: Conditions) -> Seen:
        order = [dataclasses.replace(request, stream=place) for place, request in enumerate(order)]
        run = self._oracle.run(order, conditions)
        self.can_check &= run.ending is not None and run.ending.failed_check is None
        for request, result in zip(order, run.results, strict=False):
            self._learn(request, result)
        return run

    def _learn(self, request: Request, result: Result) -> None:
        self._raises[request.function].add(result.raised)
        first = self._results.setdefault((request.function, request.argument), result)
        self._oracle.note_variation(request, result, first)

    def judge(self, call: Call, request: Request, result: Result) -> None:
        expected = self._results.get((request.function, request.argument))
        if result.raised and result.raised not in self._raises[request.function]:
            call.error = f"{request.function} raises {result.error}"
        elif expected is not None and next(self._oracle.differences(request, result, expected), None) is not None:
            call.mismatch = describe_mismatch(self._oracle, request, result, expected)

    @property
    def gaps(self) -> list[str]:
        gaps = [
            gap.replace("differs between serial runs", "changes from call to call") for gap in gaps_of(self._oracle)
        ]
        if not self._is_comparable:
            gaps.append(NO_SERIAL_ORDER)
        if self._has_check and not self.can_check:
            gaps.append("`check` was not run after the load, since it fails after a few serial passes too.")
        return gaps
