"""Runs that could show nothing new are left out, and the others are made."""

import pytest
from support.code import calling, written

import ortstress
from ortstress.racing import options

COUNTS_RUNS = """
    import os, time

    def make():
        os.write(os.open("runs", os.O_APPEND | os.O_CREAT | os.O_WRONLY), b"x")
        return [0]

    def add(state):
        value = state[0]
        state[0] = value + 1
        return value

    def add_and_read_the_clock(state):
        time.monotonic()
        return add(state)
"""


def prepare(lab, folder, function):
    steps = [{"call": function}]
    return lab.prepare(calling(written(folder, COUNTS_RUNS), "make", steps, steps))


def runs_in(folder):
    return len((folder / "runs").read_bytes())


def test_only_code_that_may_differ_gets_a_second_dry_run(lab, tmp_path):
    for function in ("add", "add_and_read_the_clock"):
        prepare(lab, tmp_path / function, function)
    assert runs_in(tmp_path / "add") < runs_in(tmp_path / "add_and_read_the_clock")


def add(state):
    value = state.get("count", 0)
    state["count"] = value + 1


def test_a_race_of_plain_code_does_not_import_onnx(pytester):
    script = pytester.makepyfile(
        """
        import contextlib, sys, ortstress

        if __name__ == "__main__":
            with contextlib.suppress(AssertionError):
                ortstress.race(list, len, len, check=bool)
            print(ortstress.race(list, len, len).complete, "onnx" in sys.modules)
        """
    )
    assert pytester.runpython(script).outlines == ["True False"]


def test_the_least_race_is_replayed_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "out", tmp_path)
    with pytest.raises(AssertionError, match="It failed in 2 of 2 replays") as failure:
        ortstress.race(dict, add, add, check=lambda state: state["count"] == 2)
    assert "thread 2" in str(failure.value) and "afterwards" not in str(failure.value)
    assert len(list(tmp_path.glob("*/cases/*/case.json"))) == 1
