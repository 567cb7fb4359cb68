import random

import pytest
from support.code import calling, written
from support.lab import PROFILED, kinds, scenario, schedule

from ortstress.search.rounds import Assignment, drive
from ortstress.search.strategies.exits import search_exits

SIGTERM = {"exit": {"by": "sigterm"}}


@pytest.mark.parametrize("step", ["exit", SIGTERM])
def test_an_exit_with_nothing_in_flight_is_no_finding(lab, step):
    outcome = lab.run(lab.prepare(scenario(["run"], [step])), schedule=schedule([0, 1]))
    assert kinds(outcome) == [] and [call.kind for call in outcome.history.calls] == ["exit"]


@pytest.mark.parametrize(("step", "expected"), [("exit", []), (SIGTERM, ["trace_lost"])])
def test_sigterm_leaves_a_profile_empty_where_a_normal_end_writes_it(lab, step, expected):
    subject = lab.prepare(scenario(["run"], [step], options=PROFILED))
    assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == expected


@pytest.mark.releases
def test_ort_aborts_if_python_ends_during_a_run(new_lab, release):
    lab = new_lab(release("1.20.1"))
    subject = lab.prepare(scenario(["run"], ["run"], ["exit"]))
    deaths = []

    def run(trial):
        outcome = lab.runner.run(subject, trial)
        deaths.append(outcome.history.death)
        return outcome

    drive(search_exits(Assignment(subject, random.Random(0))), run)
    assert {death.signal for death in deaths if death} == {"SIGABRT"}


def test_sigterm_runs_the_codes_own_handler(lab, tmp_path):
    source = """
        import pathlib, signal

        signal.signal(signal.SIGTERM, lambda *arguments: pathlib.Path("handled").touch())

        def idle():
            pass
    """
    subject = lab.prepare(calling(written(tmp_path, source), None, [{"call": "idle"}, SIGTERM]))
    assert kinds(lab.run(subject)) == [] and (tmp_path / "handled").exists()
