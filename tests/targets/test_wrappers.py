"""Racy wrappers and their mended twins, which between them use every modelled primitive."""

import pytest
from support.code import calling, with_wrappers
from support.lab import kinds

from ortstress.search.hunt import Reproducer

RACES = [
    ("Buffer", "wrong_output", "gave the same"),
    ("Counter", "wrong_output", "at result.number"),
    ("Cache", "run_error", "KeyError"),
    ("Pool", "wrong_output", "differs from every serial order"),
    ("Batcher", "wrong_output", "differs from every serial order"),
    ("WarmUp", "run_error", "AttributeError"),
    ("Turns", "hang", "in Condition.wait, and nothing is left to wake it"),
    ("Offloaded", "wrong_output", "gave the same"),
    ("TwoLocks", "hang", "for a lock that t1 holds"),
    ("Unloading", "run_error", "AttributeError"),
    ("LongRequest", "wrong_output", "at result[0]"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_wrappers(tmp_path_factory.mktemp("wrappers"))


def outcomes_of(lab, subject, strategy, trials):
    seen = []
    Reproducer(lab.runner, lambda symptom: True, seen.append).search([subject], strategy, float("inf"), trials=trials)
    return seen


@pytest.mark.parametrize(("name", "kind", "words"), RACES)
def test_a_race_is_found_and_its_schedule_fails_every_time(lab, folder, name, kind, words):
    subject = lab.prepare(calling(folder / "racy.py", name))
    # One line in 6,000, or a pair of stops, is found this soon only by knowing what is shared.
    found = lab.hunt(subject, kind, trials=30, strategy="shared_state", match=words)
    again = [lab.runner.run(subject, found.trial.without_survey()) for _ in range(5)]
    assert [kinds(outcome) for outcome in again] == [[kind]] * 5


@pytest.mark.parametrize("name", [name for name, _, _ in RACES])
def test_a_correct_wrapper_passes_with_no_gap(lab, folder, name):
    subject = lab.prepare(calling(folder / "correct.py", name))
    trials = 4 if name == "LongRequest" else 60
    seen = outcomes_of(lab, subject, "shared_state", trials) + outcomes_of(lab, subject, "stress", 8)
    assert [outcome.symptoms for outcome in seen if outcome.symptoms] == []
    assert subject.inventory.gaps == [] and not any(outcome.gave_up for outcome in seen)


@pytest.mark.parametrize(("file", "expected"), [("racy.py", ["wrong_output"]), ("correct.py", [])])
def test_the_fallback_scheduler_adopts_threads_and_skips_timeouts_too(new_lab, monkeypatch, folder, file, expected):
    monkeypatch.setenv("ORTSTRESS_CONTROL", "steps")
    lab = new_lab()
    seen = outcomes_of(lab, lab.prepare(calling(folder / file, "Batcher")), "shared_state", 25)
    assert kinds(seen[-1]) == expected
