"""Controlled code cannot tell that it is, wherever it is stopped."""

import dataclasses
import os

import pytest
from support.lab import kinds, points_of, scenario, schedule, unavailable

from ortstress.model.sites import is_in_other_library

# Further than any of the planted operators goes between two points.
INSTRUCTIONS = 24


@pytest.mark.parametrize("op", ["KeepsErrno", "KeepsRounding", "BlocksSignals", "HandlesOwnTrap", "SharesItsCode"])
def test_a_stop_at_any_instruction_changes_nothing_that_the_code_can_see(lab, planted, op):
    subject = lab.prepare(scenario(["run"], ["run"], **planted(op)))
    positions = [
        dataclasses.replace(point, instructions=instructions)
        for point in points_of(lab, subject)
        if is_in_other_library(point.site)
        for instructions in range(INSTRUCTIONS)
    ]
    outcomes = [lab.run(subject, schedule=schedule([0, 1], (0, 0, at))) for at in positions]
    assert [kinds(outcome) for outcome in outcomes] == [[]] * len(positions)
    assert len({switch.where for outcome in outcomes for switch in outcome.history.switches}) >= 5


def test_errno_outlives_a_long_wait_at_a_point(lab, planted):
    subject = lab.prepare(scenario(["run"], ["run"] * 400, **planted("KeepsErrno")))
    at_free = [point for point in points_of(lab, subject) if is_in_other_library(point.site)][-1]
    assert kinds(lab.run(subject, schedule=schedule([0, 1], (0, 0, at_free)))) == []


def test_parked_threads_sleep_until_their_turn(new_lab):
    lab = new_lab()
    subject = lab.prepare(scenario(["run"] * 3000, ["run"]), "actors.t1.threads=99")
    lab.run(subject, schedule=schedule(range(100)))
    worker = lab.runner.worker_for(subject.plan.process).pid

    def wake_ups():
        """Of the actors' threads: all but the first, and the monitor."""
        tasks = sorted(map(int, os.listdir(f"/proc/{worker}/task")))[1:]
        statuses = [open(f"/proc/{worker}/task/{task}/status").read() for task in tasks]  # noqa: SIM115
        actors = [status for status in statuses if "ortstress-watch" not in status]
        return sum(int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0]) for status in actors)

    before = wake_ups()
    lab.run(subject, schedule=schedule(range(100)))
    assert wake_ups() - before < 100 * 15


@pytest.mark.releases
def test_without_a_gil_no_deadlock_is_laid_to_it_and_what_it_hid_is_explored(new_lab):
    python = os.environ.get("ORTSTRESS_TEST_FREE_THREADED") or unavailable("ORTSTRESS_TEST_FREE_THREADED is not set")
    lab, steps = new_lab(python), [{"run": {"hold": False}}]
    top = {"logging": {"level": "info", "callback": True}}
    data = scenario(steps, steps, model="builtin:matmul", dims={"batch": 1024}, top=top)
    assert lab.hunt(lab.prepare(data), trials=150) is None
    subject = lab.prepare(data, "sessions.main.dims.batch=64")
    outcomes = [lab.run(subject, schedule=schedule([0, 1], (0, 0, at))) for at in points_of(lab, subject)]
    assert not any(outcome.symptoms for outcome in outcomes)
    # Under a GIL the rival must wait wherever the victim stops in the binding, which is at over a third of its points.
    nested = [a.begin < b.begin and b.end < a.end for a, b, _ in (outcome.history.calls for outcome in outcomes)]
    assert sum(nested) > 0.7 * len(nested)
