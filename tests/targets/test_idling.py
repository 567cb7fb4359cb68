"""Races that need time to pass, and correct code that must bear its passing."""

import pytest
from support.code import PREDICT, calling, with_wrappers, written
from support.lab import kinds, replays, schedule, trials

from ortstress.errors import BadInput
from ortstress.model.steps import Idle

TRIALS = 110


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    return with_wrappers(tmp_path_factory.mktemp("wrappers")) / "timed.py"


def search(lab, data):
    """The failing outcome, if any, and the gaps."""
    seen = []
    found = lab.hunt(lab.prepare(data), trials=TRIALS, strategy="shared_state", on_outcome=seen.append)
    assert any(outcome.trial.actions(Idle) and outcome.history.switches for outcome in seen)
    return found, {gap.message for outcome in seen for gap in outcome.gave_up}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Reaper", "run_error"),
        ("IdleTimer", "run_error"),
        ("Scheduled", "run_error"),
        ("Refresh", "run_error"),
        ("RetiringWorker", "hang"),
    ],
)
def test_a_race_that_needs_time_to_pass_is_found_and_replays(lab, timed, name, kind):
    found, _ = search(lab, calling(timed, name))
    assert kinds(found) == [kind] and found.trial.actions(Idle) and replays(lab, found, 3) == 3


@pytest.mark.parametrize(
    "name",
    [
        "LockedReaper",
        "LockedIdleTimer",
        "LockedScheduled",
        "LockedRefresh",
        "LockedRetiringWorker",
        "Lease",
        "SlowStart",
    ],
)
def test_correct_code_passes_with_no_gap(lab, timed, name):
    assert search(lab, calling(timed, name)) == (None, set())


def test_time_does_not_pass_during_a_call(lab, timed):
    subject = lab.prepare(calling(timed, "Supervised", [PREDICT], ["idle", PREDICT]))
    assert lab.hunt(subject, trials=40, strategy="shared_state") is None


@pytest.mark.parametrize(("name", "words"), [("Reloading", "how far the code's own"), ("Refusing", "taken as meant")])
def test_a_state_that_a_timer_shows_on_purpose_is_a_gap(lab, timed, name, words):
    found, gaps = search(lab, calling(timed, name))
    assert found is None and [words in gap for gap in gaps] == [True]


def test_a_check_that_time_alone_breaks_is_no_finding(lab, timed):
    data = calling(timed, "Reloading", check="was_never_reloaded")
    assert search(lab, data)[0] is None


CLOCK = """
    import time

    began = time.monotonic()

    def hours():
        return (time.monotonic() - began) // 3600

    def expect(wanted):
        assert hours() == wanted, hours()
"""


def test_threads_share_a_spell_of_the_length_that_a_scenario_gives(lab, tmp_path):
    steps = [{"idle": "30h"}, {"call": {"function": "expect", "args": [30]}}, {"call": "hours"}]
    outcome = lab.run(lab.prepare(calling(written(tmp_path, CLOCK), None, steps, steps)), schedule=schedule([0, 1]))
    idles = [call for call in outcome.history.calls if call.kind == "idle"]
    assert kinds(outcome) == [] and idles[0].begin == idles[1].begin


def test_datetime_keeps_step_with_the_waits_that_are_skipped(lab, tmp_path):
    source = """
        import datetime, time

        def poll():
            deadline = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
            while datetime.datetime.utcnow() < deadline.replace(tzinfo=None):
                time.sleep(1)
            assert type(deadline) is datetime.datetime and abs(deadline.timestamp() - time.time()) < 2
    """
    subject = lab.prepare(calling(written(tmp_path, source), None, [{"call": "poll"}]))
    assert kinds(lab.run(subject, schedule=schedule([0]))) == []


def test_free_threads_let_no_time_pass(lab, tmp_path):
    steps = ["idle", {"call": {"function": "expect", "args": [0]}}]
    assert kinds(lab.run(lab.prepare(calling(written(tmp_path, CLOCK), None, steps, steps)))) == []


@pytest.mark.parametrize(("steps", "has_jumped"), [(["idle", "expired"], True), (["stuck", "idle"], False)])
def test_a_hang_is_a_finding_that_says_whether_time_had_jumped(lab, tmp_path, steps, has_jumped):
    source = """
        import os, time

        began = time.monotonic()

        def expired():
            if time.monotonic() - began > 3600:
                os.read(os.pipe()[0], 1)

        def stuck():
            if os.path.exists("stuck"):
                os.read(os.pipe()[0], 1)
    """
    program = [step if step == "idle" else {"call": step} for step in steps]
    subject = lab.prepare(calling(written(tmp_path, source), None, program))
    assert kinds(lab.run(subject)) == []
    (tmp_path / "stuck").touch()
    outcome = lab.run(subject, schedule=schedule([0]), fresh_process=True)
    assert (kinds(outcome), outcome.gave_up) == (["hang"], [])
    assert ("time had jumped" in outcome.symptoms[0].message) == has_jumped


def test_idle_needs_code(lab):
    with pytest.raises(BadInput, match="`idle` lets time pass for your `code`"):
        lab.prepare({"sessions": {"main": {"model": "builtin:mlp"}}, "actors": {"a": {"steps": ["run", "idle"]}}})


@pytest.mark.parametrize(("count", "is_gap"), [(8, True), (150, False)])
def test_a_search_that_ends_before_time_has_passed_says_so(cli, timed, count, is_gap):
    result = cli("run", calling(timed, "LockedRefresh"), "--strategy=explore", *trials(count))
    assert ("time_not_passed" in [gap["kind"] for gap in result.report["gaps"]]) == is_gap


def test_the_case_shows_the_spell_and_replays(cli, timed):
    result = cli("run", calling(timed, "IdleTimer"), "--set=search.stop_at=run_error", *trials(400))
    finding = result.finding("run_error")
    assert (finding["threads"], finding["steps"], finding["needs"]) == (1, 3, ["started_thread"])
    assert "At `idle`, time passes" in result.text
    assert cli("replay", result.case("run_error"), "--allow-code").status == 1
