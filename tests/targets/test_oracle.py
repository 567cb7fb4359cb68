"""The search for a serial order, on plain Python objects in place of a worker."""

import itertools

from ortstress.model.steps import CallCode
from ortstress.targets.judging.observations import AFTERWARDS, TIME, Observed, Request, Seen
from ortstress.targets.judging.oracle import Oracle
from ortstress.targets.judging.values import Comparer, Result, result_of


def request(thread, function="next"):
    return Request(thread, function, "", CallCode(function), 0)


def oracle_of(make, runs=None):
    def run_order(order, conditions):
        if runs is not None:
            runs.append(order)
        call, run = make(), Seen()
        for each in order:
            run.calls.append(Observed(each, call(each)))
            if run.results[-1].is_stuck:
                break
        return run

    return Oracle(run_order, Comparer())


def counter():
    numbers = itertools.count(1)
    return lambda request: result_of(next(numbers))


def overlapping(*threads):
    """For each thread, the values that its calls returned. All calls were in flight together."""
    return [
        Observed(request(thread), result_of(value), step, begin=step, end=100 + step)
        for thread, values in enumerate(threads)
        for step, value in enumerate(values)
    ]


def test_a_counter_is_right_in_any_order():
    found = oracle_of(counter).search(overlapping([2, 3], [1, 4]), keeps_timing=True)
    assert [each.thread for each in found.order] == [1, 0, 0, 1]


def test_a_lost_update_matches_no_order():
    found = oracle_of(counter).search(overlapping([1], [1]), keeps_timing=False)
    assert found.order is None and found.is_exhausted and found.expected.parts == {"result": 2}


def test_a_thread_keeps_its_own_order():
    assert oracle_of(counter).search(overlapping([2, 1], [3]), keeps_timing=False).order is None


def test_timing_rules_an_order_out_only_when_asked():
    calls = [Observed(request(0), result_of(2), begin=0, end=1), Observed(request(1), result_of(1), begin=2, end=3)]
    oracle = oracle_of(counter)
    assert oracle.search(calls, keeps_timing=True).order is None
    assert oracle.search(calls, keeps_timing=False).order is not None


def test_an_order_is_run_once():
    runs = []
    oracle = oracle_of(counter, runs)
    for _ in range(3):
        oracle.search(overlapping([2], [1]), keeps_timing=True)
    assert len(runs) == 2


def test_only_the_part_that_varies_serially_is_ignored():
    identifiers = itertools.count()
    oracle = oracle_of(lambda: lambda request: result_of({"id": next(identifiers), "label": "cat"}))
    oracle.learn_variation([request(0)], 0.0, lambda: True)
    assert oracle.search(overlapping([{"id": -1, "label": "cat"}]), keeps_timing=True).order is not None
    assert oracle.search(overlapping([{"id": -1, "label": "dog"}]), keeps_timing=True).order is None


def test_an_order_in_which_a_consumer_blocks_is_passed_over():
    def channel():
        items = []

        def call(request):
            if request.function == "put":
                return result_of(items.append(1))
            return result_of(items.pop()) if items else Result(is_stuck=True)

        return call

    get, put = request(0, "get"), request(1, "put")
    assert oracle_of(channel).complete_order([get, put]).order == [put, get]
    assert oracle_of(channel).complete_order([get]).order is None


def test_a_search_with_too_many_orders_says_that_it_did_not_finish():
    oracle = oracle_of(lambda: lambda request: result_of(0))
    found = oracle.search(overlapping([0] * 6, [0] * 6, [0] * 5 + [1]), keeps_timing=True)
    assert found.order is None and not found.is_exhausted


def test_among_too_many_orders_only_an_answer_that_never_varies_is_held_against_a_call():
    calls = overlapping([0] * 6, [0] * 6, [0] * 5 + [99])
    assert oracle_of(lambda: lambda request: result_of(0)).find_stray(calls).culprit is calls[-1]
    assert oracle_of(counter).find_stray(calls).culprit is None


def test_the_calls_afterwards_come_last_in_every_order_that_is_run():
    runs = []
    timer, afterwards = (
        Observed(request(TIME), None, end=9),
        Observed(request(AFTERWARDS), result_of(3), begin=2, end=3),
    )
    assert oracle_of(counter, runs).search([*overlapping([1]), timer, afterwards], keeps_timing=False).order
    assert {order[-1].thread for order in runs} == {AFTERWARDS}
