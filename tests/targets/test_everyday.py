"""Services that wait on sockets, children, files, timeouts and their own threads, and their mended twins."""

import pytest
from support.code import WRAPPERS, calling
from support.lab import kinds, schedule

from ortstress.search.hunt import Reproducer

EVERYDAY = WRAPPERS / "everyday.py"
FAULTS = [
    ("SharedConnection", "run_error", "CannotSendRequest"),
    ("SqliteCounter", "wrong_output", "gave the same"),
    ("SharedRetries", "assertion", "AssertionError"),
    ("ReadBeforeFileLock", "wrong_output", "gave the same"),
    ("LastJobOfAProcessPool", "wrong_output", "gave the same"),
    ("LateReply", "wrong_output", "differs from every serial order"),
    ("PermitLostOnTimeout", "hang", "in Semaphore.acquire"),
    ("BufferAfterAChild", "wrong_output", "gave the same"),
    ("TimeoutIgnored", "wrong_output", "gave the same"),
    ("FallbackWhenBusy", "wrong_output", "gave the same"),
    ("EvictsLater", "run_error", "into a future that nobody reads"),
    ("BackgroundDeadlock", "hang", "for a lock that Thread-"),
    ("BufferAfterASocketTimeout", "wrong_output", "gave the same"),
    ("SmallLostUpdate", "wrong_output", "gave the same"),
    ("GeneratedCounter", "wrong_output", "gave the same"),
]
# Each with enough trials to have met the schedule that breaks its faulty twin.
CORRECT = {
    "OwnConnections": 10,
    "SqliteTransaction": 30,
    "OwnRetries": 15,
    "ReadUnderFileLock": 10,
    "OwnJobOfAProcessPool": 10,
    "OwnReply": 40,
    "PermitKeptOnTimeout": 30,
    "PollsAChild": 10,
    "TimeoutRefused": 20,
    "RefusesWhenBusy": 10,
    "PopsLater": 15,
    "BackgroundInOrder": 15,
    "AnswerAfterASocketTimeout": 20,
    "LockedSmallUpdate": 5,
    "GeneratedLockedCounter": 20,
    "SamplesRarely": 25,
    "WaitsForADevice": 10,
}


def outcomes_of(lab, subject, strategy, trials):
    seen = []
    Reproducer(lab.runner, lambda symptom: True, seen.append).search([subject], strategy, float("inf"), trials=trials)
    return seen


@pytest.mark.parametrize(("name", "kind", "words"), FAULTS)
def test_a_fault_is_found_and_its_schedule_fails_every_time(lab, name, kind, words):
    subject = lab.prepare(calling(EVERYDAY, name))
    found = lab.hunt(subject, kind, trials=80, strategy="shared_state", match=words)
    again = [lab.runner.run(subject, found.trial.without_survey()) for _ in range(3)]
    assert [kinds(outcome) for outcome in again] == [[kind]] * 3


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_service_passes_with_no_gap(lab, name):
    subject = lab.prepare(calling(EVERYDAY, name))
    seen = outcomes_of(lab, subject, "shared_state", CORRECT[name]) + outcomes_of(lab, subject, "stress", 3)
    assert [outcome.symptoms for outcome in seen if outcome.symptoms] == []
    assert subject.inventory.gaps == [] and [gap for outcome in seen for gap in outcome.gave_up] == []


@pytest.mark.parametrize(("name", "is_expensive"), [("PollsAChild", True), ("OwnRetries", False)])
def test_code_that_starts_programs_is_known_to_be_expensive(lab, name, is_expensive):
    assert lab.prepare(calling(EVERYDAY, name)).inventory.starts_programs == is_expensive


def test_a_survey_lists_each_choice_with_its_alternatives(lab):
    subject = lab.prepare(calling(EVERYDAY, "AnswerAfterASocketTimeout"))
    history = lab.run(subject, schedule=schedule([0, 1]), survey=True).history
    timeouts = [(choice.taken, choice.possible) for choice in history.choices if choice.kind == "times out"]
    assert timeouts == [(0, [0, 1]), (1, [1])]
