"""Processes that reuse a keeper's memory find it as a plain fork would."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[1] / "support" / "programs" / "kept.py"


def around(change):
    """Whatever the change, the later processes are new ones that find nothing of it, and none is left."""
    found = json.loads(subprocess.run([sys.executable, PROGRAM, change], check=True, stdout=subprocess.PIPE).stdout)
    assert [each["state"] for each in found["after"]] == [found["before"]["state"]] * 2
    assert len({each["process"] for each in [found["before"], *found["after"]]}) == 3
    assert not found["children"]
    return found


@pytest.mark.parametrize("change", ["write", "discard_and_read", "allocate", "change_the_process"])
def test_one_keeper_undoes_it(change):
    found = around(change)
    assert {each["parent"] for each in found["after"]} == {found["before"]["parent"]}


@pytest.mark.parametrize("change", ["unmap", "write_too_much", "map_a_device", "leave_a_child"])
def test_what_it_cannot_undo_ends_the_keeper(change):
    found = around(change)
    assert found["before"]["parent"] not in {each["parent"] for each in found["after"]}


def test_a_page_that_is_mapped_over_is_there_again():
    assert around("map_over_and_read")["result"] == 0


def test_a_crash_is_reported_with_its_signal():
    assert around("crash")["result"] == -signal.SIGKILL
