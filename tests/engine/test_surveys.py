"""A failure in a survey stands, unless the survey is what causes it."""

import pytest
from support.code import calling, written
from support.lab import kinds, schedule

LEASE = """
    import threading

    slot = threading.Lock()

    class Lease:
        def __init__(self):
            self.is_held = slot.acquire()

        def __del__(self):
            slot.release()

    def predict(value):
        lease = Lease()
        return lease.is_held
"""
# It fails once for each time that the test makes the file.
FAILS_ON_DEMAND = """
    import os

    def predict(value):
        if os.path.exists("fault"):
            os.remove("fault")
            raise KeyError("seldom")
        return value
"""


def test_an_object_that_a_survey_keeps_alive_is_a_gap_that_shows_what_failed(lab, tmp_path):
    subject, seen = lab.prepare(calling(written(tmp_path, LEASE), None)), []
    assert lab.hunt(subject, trials=25, strategy="shared_state", on_outcome=seen.append) is None
    message = seen[0].gave_up[0].message
    assert "keeps your objects alive" in message and "hang: deadlock" in message and "service.py:8" in message


@pytest.mark.parametrize("kind", ["survey", "lines_only"])
def test_a_failure_that_does_not_come_again_is_still_a_finding(lab, tmp_path, kind):
    subject = lab.prepare(calling(written(tmp_path, FAILS_ON_DEMAND), None))
    surveyed = {"schedule": schedule([0, 1]), kind: True}
    quiet = lab.run(subject, **surveyed)
    assert (kinds(quiet), quiet.gave_up) == ([], [])
    (tmp_path / "fault").touch()
    failed = lab.run(subject, **surveyed)
    assert (kinds(failed), failed.gave_up) == (["run_error"], []) and "seldom" in failed.symptoms[0].message
