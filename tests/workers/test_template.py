"""Trials that run in a fork of a template."""

from support.lab import PROFILED, kinds, scenario, schedule

FORKED = {"schedule": schedule([0]), "from_template": True}


def test_each_trial_gets_a_session_that_has_never_run(lab, planted):
    subject = lab.prepare(scenario(["run"] * 5, **planted("Crashes")))
    # A session's sixth run would crash.
    assert [kinds(lab.run(subject, **FORKED)) for _ in range(3)] == [[]] * 3


def test_a_session_that_starts_a_thread_of_its_own_is_created_in_each_trial(lab, racy):
    subject = lab.prepare(scenario(["run"], **racy.session("HelperThread", nodes=2)))
    outcomes = [lab.run(subject, **FORKED) for _ in range(2)]
    assert all(not outcome.symptoms and outcome.history.started for outcome in outcomes)


def test_each_trial_of_a_profiled_session_has_its_own_trace(lab):
    subject = lab.prepare(scenario(["run"], options=PROFILED))
    outcomes = [lab.run(subject, **FORKED) for _ in range(2)]
    assert not any(outcome.symptoms for outcome in outcomes)
    assert len({path for outcome in outcomes for path in outcome.traces}) == 2
