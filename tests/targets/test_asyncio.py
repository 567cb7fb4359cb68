"""Coroutines, their threads, their timeouts and their cancellations, under one schedule."""

import pytest
from support.code import WRAPPERS, calling, written
from support.lab import kinds, schedule

SERVICES = WRAPPERS / "services.py"


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("UnlockedAcrossAnAwait", "wrong_output", "gave the same"),
        ("BufferBehindThreads", "wrong_output", "gave the same"),
        ("GateFreedByACancel", "wrong_output", "predict(2) gives 2"),
        ("PermitLostByACancel", "hang", "in Semaphore.acquire"),
        ("DeadlineOnItsOwnLoop", "wrong_output", "predict(2) gives 2"),
        ("WorkerDiesOfACancel", "hang", "had given up"),
    ],
)
def test_a_fault_is_found_and_its_schedule_fails_every_time(lab, name, kind, words):
    subject = lab.prepare(calling(SERVICES, name))
    found = lab.hunt(subject, kind, trials=60, strategy="shared_state", match=words)
    assert [kind in kinds(lab.runner.run(subject, found.trial.without_survey())) for _ in range(3)] == [True] * 3


@pytest.mark.parametrize(
    "name",
    ["LockedAcrossAnAwait", "NoAwait", "GateShielded", "PermitKept", "ShieldedOnItsOwnLoop", "WorkerBearsACancel"],
)
def test_a_correct_service_passes_with_no_gap(lab, name):
    subject, seen = lab.prepare(calling(SERVICES, name)), []
    assert lab.hunt(subject, trials=25, strategy="shared_state", on_outcome=seen.append) is None
    assert lab.hunt(subject, trials=3, strategy="stress", on_outcome=seen.append) is None
    assert subject.inventory.gaps == [] and [gap for outcome in seen for gap in outcome.gave_up] == []


def test_the_set_up_the_calls_and_the_check_share_one_loop(lab, tmp_path):
    source = """
        import asyncio

        async def make():
            return asyncio.get_running_loop()

        async def predict(loop, value):
            for _ in range(value):
                yield loop is asyncio.get_running_loop()

        async def is_same_loop(loop):
            return loop is asyncio.get_running_loop()
    """
    outcome = lab.run(
        lab.prepare(calling(written(tmp_path, source), "make", check="is_same_loop")), schedule=schedule([0, 1])
    )
    assert kinds(outcome) == []


def test_a_background_task_that_dies_in_serial_runs_too_is_a_gap(lab, tmp_path):
    source = """
        import asyncio

        async def fail():
            raise OSError("no disk")

        async def predict(value):
            asyncio.create_task(fail())
            return value
    """
    subject = lab.prepare(calling(written(tmp_path, source), None))
    assert "a background task dies of OSError: no disk" in subject.inventory.gaps[0][1]
    assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == []
