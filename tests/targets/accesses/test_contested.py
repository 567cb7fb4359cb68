"""A finding names the state that was raced, and the two lines that collided."""

import dataclasses
import json

import pytest
from support.code import calling, written

from ortstress.explain.interleaving import interleaving_of
from ortstress.model.code import CONTESTED

SOURCE = """
    import threading
    import numpy as np

    LIMIT = None

    class Options:
        def __init__(self):
            self.calls, self.lock = 0, threading.Lock()

        def update(self, **given):
            for name, value in given.items():
                setattr(self, name, value)  # Options writes

        def predict(self, value):
            with self.lock:
                self.calls += 1
            self.update(score=value)
            for _ in range(3):
                self.work()
            return self.score  # Options reads

        def work(self):
            a = 1; b = a + 1
            c = b + 1
            d = c + 1
            e = d + 1
            f = e + 1
            return f

    class Buffer:
        def __init__(self):
            self.buffer = np.zeros(4)

        def predict(self, value):
            buffer = self.buffer
            np.copyto(buffer, value)  # Buffer writes
            return 2 * buffer  # Buffer reads

    class Global:
        def predict(self, value):
            global LIMIT
            LIMIT = value  # Global writes
            return LIMIT  # Global reads

    class Stack:
        def __init__(self):
            self.pending = []

        def predict(self, value):
            self.pending.append(value)  # Stack writes
            return self.pending[-1]  # Stack reads

    class Cached:
        def __init__(self):
            self.known = set()

        def predict(self, value):
            cached = bool(self.known)
            self.known.add(value)
            return {"answer": 2 * value, "cached": cached}
"""


def line_of(comment):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith(f"# {comment}"))


@pytest.mark.parametrize(
    ("setup", "name"),
    [("Options", "self.score"), ("Buffer", "self.buffer"), ("Global", "LIMIT"), ("Stack", "self.pending")],
)
def test_the_write_and_the_read_are_named_and_never_folded_away(lab, tmp_path, setup, name):
    subject = lab.prepare(calling(written(tmp_path, SOURCE), setup))
    found = lab.hunt(subject, "wrong_output", strategy="shared_state")
    logged = lab.runner.run(subject, dataclasses.replace(found.trial.without_survey(), logs_accesses=True))
    lines = line_of(f"{setup} writes"), line_of(f"{setup} reads")
    assert str(logged.history.code.shared) == f"{name}: written at service.py:{lines[0]}, read at service.py:{lines[1]}"
    marked = [text for _, text in interleaving_of(logged, logged.symptoms[0]).rows if CONTESTED in text]
    assert sorted(text.split()[0] for text in marked) == [f"service.py:{line}" for line in lines]
    assert not logged.history.code.differing_field


def test_every_report_leads_with_it_and_a_lone_field_gets_its_ignore(cli, lab, tmp_path):
    scenario = calling(written(tmp_path, SOURCE), "Cached") | {"search": {"stop_at": ["wrong_output"]}}
    result = cli("run", scenario)
    finding = result.finding("wrong_output")
    assert finding["shared"]["name"] == "self.known"
    assert [(each["file"], each["writes"]) for each in finding["shared"]["accesses"]] == [
        ("service.py", True),
        ("service.py", False),
    ]
    heading = "self.known: written at service.py:"
    assert f": {heading}" in result.text
    assert f"</span> {heading}" in (result.out / "report.html").read_text()
    assert f'message="{heading}' in (result.out / "junit.xml").read_text()
    advice = next(note for note in finding["notes"] if note.startswith("Only `cached` differs"))
    ignored = json.loads(advice.partition("ignore=")[2].partition(" in race")[0])
    subject = lab.prepare(calling(tmp_path / "service.py", "Cached", ignore=ignored))
    assert lab.hunt(subject, trials=15, strategy="shared_state") is None
