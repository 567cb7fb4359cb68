"""Whose fault a failure is, from its program alone."""

import pytest

from ortstress.explain.contract import classify
from ortstress.model.contract import MISUSE, PROMISED, UNSPECIFIED, USER_CODE
from ortstress.model.plan import Plan, ProcessPlan, SessionPlan
from ortstress.model.steps import CallCode, DropSession, EndProfiling, Exit, Fork, Replay, Run, RunAsync, RunIoBinding
from ortstress.model.trial import Load, Step, Thread, Trial

SHARED = RunIoBinding("shared")
KEEPING = RunAsync(keep=["inputs", "options"])


def contract(*threads, guard="none", api="python", finding=("crash", ""), load=None):
    plan = Plan(ProcessPlan(api), {"main": SessionPlan("main", "model.onnx", "", 1, {}, {}, guard=guard)})
    program = tuple(Thread("t", tuple(Step.of(action, "main") for action in actions)) for actions in threads)
    return classify(plan, Trial(("main",), program, load=load), *finding)[0]


@pytest.mark.parametrize(
    ("threads", "expected"),
    [
        (([Run()], [Run()]), PROMISED),
        (([Run()], [DropSession()]), PROMISED),
        (([Run(), EndProfiling()],), PROMISED),
        (([Run()], [EndProfiling()]), UNSPECIFIED),
        (([SHARED, SHARED],), PROMISED),
        (([SHARED], [SHARED]), MISUSE),
        (([KEEPING],), PROMISED),
        (([RunAsync()],), UNSPECIFIED),
        (([KEEPING], [DropSession()]), UNSPECIFIED),
        (([Fork()],), UNSPECIFIED),
        (([Run()], [Exit()]), UNSPECIFIED),
        (([Replay(stale=True)],), MISUSE),
        (([CallCode("predict")], [Run()]), USER_CODE),
    ],
)
def test_the_steps_decide(threads, expected):
    assert contract(*threads) == expected


def test_the_drain_guard_keeps_an_end_apart_from_runs():
    assert contract([Run()], [EndProfiling()], guard="drain") == PROMISED


def test_a_load_that_rotates_windows_ends_them_during_runs():
    assert contract([Run()], load=Load(1.0, window_seconds=0.1)) == UNSPECIFIED
    assert contract([Run()], load=Load(1.0)) == PROMISED


def test_the_c_api_says_how_long_an_asynchronous_run_needs_its_inputs():
    assert contract([RunAsync()], api="c") == PROMISED


def test_a_misuse_outweighs_all_else():
    assert contract([SHARED, Fork()], [SHARED, CallCode("predict")]) == MISUSE


@pytest.mark.parametrize(("guard", "expected"), [("double_checked", UNSPECIFIED), ("drain", PROMISED)])
def test_only_the_drain_guard_promises_its_protocol(guard, expected):
    assert contract([Run()], guard=guard, finding=("protocol", "")) == expected


@pytest.mark.parametrize(("cause", "expected"), [("collision", UNSPECIFIED), ("missing", PROMISED)])
def test_a_lost_trace_is_judged_by_its_cause(cause, expected):
    assert contract([Run()], finding=("trace_lost", cause)) == expected
