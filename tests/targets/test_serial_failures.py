"""A crash or a hang that needs no second thread is a finding that says so."""

import pytest
from support.campaigns import run_here
from support.code import calling, written
from support.lab import kinds, schedule

SERVICES = """
    import asyncio, ctypes, os, threading, time

    class Crashes:
        def predict(self, value):
            return ctypes.string_at(0) if value == 3 else value

    class CrashesInSetUp(Crashes):
        def __init__(self):
            self.predict(3)

    class Hangs:
        def predict(self, value):
            return ctypes.CDLL(None).pause() if value == 3 else value

    class HangsBesidePollers:
        def __init__(self):
            threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()
            for _ in range(5):
                threading.Thread(target=self.poll, daemon=True).start()

        def poll(self):
            while True:
                time.sleep(1)

        def predict(self, value):
            return threading.Event().wait()

    class Deadlocks:
        def predict(self, value):
            return threading.Event().wait()

    class CrashesInARace:
        inside = 0

        def predict(self, value):
            self.inside += 1
            if self.inside > 1:
                ctypes.string_at(0)
            self.inside -= 1

    class PollsOnceExpired:
        def __init__(self):
            self.expiry = time.monotonic() + 3600

        def predict(self, value):
            while time.monotonic() > self.expiry:
                time.sleep(1)
"""


def only_finding(lab, tmp_path, service):
    search = {"strategy": "explore", "trials": 30, "stop_at": ["crash", "hang"]}
    report = run_here(lab, calling(written(tmp_path, SERVICES), service) | {"search": search})
    (finding,) = report.findings
    return finding, report


@pytest.mark.parametrize(
    ("service", "kind"),
    [("Crashes", "crash"), ("CrashesInSetUp", "crash"), ("Hangs", "hang")],
)
def test_a_death_in_the_first_serial_run_is_the_finding_and_no_search_follows(lab, tmp_path, service, kind):
    finding, report = only_finding(lab, tmp_path, service)
    assert finding.kind == kind and finding.message.endswith("it fails serially")
    assert finding.replay.hits == finding.replay.tries > 0
    assert report.coverage.trials_by_strategy == {"serial": 1}
    assert [gap.kind for gap in report.gaps] == ["fails_serially"]


@pytest.mark.parametrize(
    ("service", "is_serial"), [("Deadlocks", True), ("HangsBesidePollers", True), ("CrashesInARace", False)]
)
def test_only_what_needs_no_race_is_said_to_fail_serially(lab, tmp_path, service, is_serial):
    assert ("fails serially" in only_finding(lab, tmp_path, service)[0].message) == is_serial


def test_a_loop_that_never_ends_once_time_has_jumped_is_a_hang(lab, tmp_path):
    subject = lab.prepare(calling(written(tmp_path, SERVICES), "PollsOnceExpired"))
    assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == []
    found = lab.hunt(subject, "hang", trials=40, strategy="shared_state")
    assert "idle" in [step.kind for step in found.trial.steps]
