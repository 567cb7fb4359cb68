"""The search of every schedule: that it misses no outcome, and that it claims to be complete only when it is."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.campaigns import run_here
from support.code import calling, written
from support.small_programs import draw_program, enumerate_outcomes, search_outcomes

HEAD = """
import os, random, threading, time, types
import numpy as np

def make():
    return types.SimpleNamespace(n=0, uses=0, lock=threading.Lock(), items=[], array=np.zeros(2), is_ready=False)
"""
LOCKED = """
def work(s):
    with s.lock:
        s.n += 1
        return s.n
"""


def report_on(lab, folder, source, threads=2, check=None, **search):
    data = calling(written(folder, HEAD + source), "make", *[[{"call": "work"}]] * threads, check=check)
    return run_here(lab, data | {"search": search})


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_it_finds_the_outcomes_of_a_brute_force_enumeration(lab, tmp_path_factory, seed):
    program = [block[:2] for block in draw_program(seed)[:2]]
    found, result = search_outcomes(lab, tmp_path_factory.mktemp("program"), program, 2)
    assert found == enumerate_outcomes(program, 2) and result.is_complete


def test_a_locked_counter_passes_completely_whatever_the_budget(lab, tmp_path):
    report = report_on(lab, tmp_path, LOCKED, budget="10m")
    assert re.fullmatch("all (1 schedule|2 schedules) with up to 2 preemptions", report.reason) and not report.gaps
    assert report.search.complete and report.trials < 5 and "one step" in report.search.assumes[0]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("time.sleep(1)", "sleeps"),
        ("s.began = time.monotonic()", "reads the clock"),
        ("random.random()", "random numbers"),
        ("import weakref", "freed"),
    ],
)
def test_what_no_schedule_decides_makes_it_a_sample(lab, tmp_path, line, reason):
    report = report_on(lab, tmp_path, LOCKED.replace("s.n += 1", f"s.n += 1; {line}"), trials=6)
    assert not report.search.complete and reason in report.search.reason
    assert report.verdict != "fail" and not report.reason.startswith("all")


def test_a_search_that_is_cut_short_is_a_sample(lab, tmp_path):
    report = report_on(lab, tmp_path, "def work(s): s.uses += 1; s.uses += 1; return 1", trials=5)
    assert report.reason.startswith("no finding in a sample of") and not report.search.complete


THREE_INSIDE = """
def work(s):
    s.items.append(1)
    crowd = len(s.items)
    s.items.pop()
    return crowd < 3
"""
ONLY_WARM = """
def work(s):
    with s.lock:
        s.uses += 1
        is_warm = s.uses > 2
    if is_warm:
        s.array[:] = threading.get_ident()
        return s.array[0] == threading.get_ident()
    return True
"""
DAMAGE_SHOWS_LATER = """
def work(s):
    was_idle = not s.n or s.is_ready
    with s.lock:
        s.uses += 1
        is_late = s.uses > 2
    s.n += 1
    with s.lock:
        s.n -= 1
    return was_idle or not is_late
"""
THROUGH_A_FILE = """
def work(s):
    path = f"mark-{os.getpid()}"
    is_first = not os.path.exists(path)
    os.close(os.open(path, os.O_CREAT))
    return is_first
"""


@pytest.mark.parametrize(
    ("source", "threads"), [(THREE_INSIDE, 3), (ONLY_WARM, 2), (DAMAGE_SHOWS_LATER, 2), (THROUGH_A_FILE, 2)]
)
def test_deeper_faults_are_found(lab, tmp_path, source, threads):
    data = calling(written(tmp_path, HEAD + source), "make", *[[{"call": "work"}]] * threads)
    assert lab.hunt(lab.prepare(data), "wrong_output", trials=100, strategy="shared_state")


BORROWS = """
void *PyEval_SaveThread(void), PyEval_RestoreThread(void*);
static int is_borrowed;
int borrow(void) {
  if (is_borrowed) return 0;
  is_borrowed = 1;
  PyEval_RestoreThread(PyEval_SaveThread());
  is_borrowed = 0;
  return 1;
}
"""


def test_a_library_that_lets_go_of_the_gil_is_stopped_there(lab, tmp_path):
    library = tmp_path / "borrows.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=BORROWS, text=True, check=True)
    source = f"import ctypes\nborrow = ctypes.PyDLL('{library}').borrow\ndef work(s): return borrow()"
    data = calling(written(tmp_path, HEAD + source), "make", *[[{"call": "work"}]] * 2)
    assert lab.hunt(lab.prepare(data), "wrong_output", trials=10, strategy="shared_state").trial.records_moves


def test_the_bound_is_kept(lab, tmp_path):
    report = report_on(lab, tmp_path, THREE_INSIDE, threads=3, preemptions=0)

    assert report.search.complete and (report.search.preemptions, report.search.schedules) == (0, 1)


def test_a_call_that_can_be_made_only_once_is_not_repeated(lab, tmp_path):
    source = "def work(s):\n    s.uses += 1\n    s.items.append(1)\n    if len(s.items) > 2: os.abort()\n    return 1"
    report = report_on(lab, tmp_path, source)
    assert report.verdict == "pass" and report.search.complete
