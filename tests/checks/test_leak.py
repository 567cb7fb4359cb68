import pytest

from ortstress.checks.evidence import Evidence, GaveUp, Symptom
from ortstress.checks.leak import check_leak
from ortstress.model.history import History
from ortstress.model.memory import NEW_SHAPES, Look, MemoryRecord, MemorySample
from ortstress.model.plan import Plan, ProcessPlan
from ortstress.model.trial import Trial


def nothing(calls):
    return 0


def remarks(heap=nothing, objects=nothing, resident=nothing, calls=4096, look=None, runs=None):
    """Each measure is a function of the calls made so far."""
    counts = [1 << power for power in range(calls.bit_length())]
    samples = [MemorySample(count, heap(count), objects(count), resident(count)) for count in counts]
    history = History(memory_record=MemoryRecord(samples, calls if runs is None else runs))
    trial = Trial((), (), leak_seconds=0.2, look=look or Look())
    return list(check_leak(Evidence(Plan(ProcessPlan(), {}), trial, history)))


@pytest.mark.parametrize(
    ("measure", "size"),
    [
        ({"heap": lambda calls: 80 * calls}, "80"),
        ({"heap": lambda calls: 80 * calls + (64 << 20) * (calls > 1024)}, "80"),
        ({"heap": lambda calls: 80 * calls + (64 << 20) * (calls > 2048)}, "80"),
        ({"heap": lambda calls: (1 << 16) * (calls // 256)}, "256"),
        ({"objects": lambda calls: calls}, "48"),
        ({"resident": lambda calls: 4096 * calls}, "4,096"),
    ],
    ids=["malloc", "an arena's step before the end", "a step at the end", "in lumps", "Python objects", "mmap"],
)
def test_growth_in_step_with_the_calls_is_a_leak_and_its_size_is_given(measure, size):
    (symptom,) = remarks(**measure)
    assert symptom.key == ("leak", "") and f"about {size} bytes for each call" in symptom.message


@pytest.mark.parametrize(
    "heap",
    [
        lambda calls: (1 << 20) * min(calls, 4),
        lambda calls: 1024 * min(calls, 2000),
        lambda calls: 4096 * calls.bit_length(),
        lambda calls: -calls,
    ],
    ids=["an arena", "a cache that fills", "noise", "shrinking"],
)
def test_growth_that_comes_to_rest_is_no_leak(heap):
    assert remarks(heap) == []


@pytest.mark.parametrize(
    "look",
    [
        {"heap": lambda calls: 1024 * min(calls, 2300)},
        {"heap": lambda calls: (1 << 24) * calls.bit_length()},
        {"heap": lambda calls: 80 * calls, "calls": 256},
        {"heap": lambda calls: (1 << 20) * calls, "calls": 8},
        {"calls": 1},
        {"look": Look(NEW_SHAPES), "runs": 2},
    ],
    ids=["slowing", "steps", "too small to tell", "too few calls", "no second sample", "shapes refused"],
)
def test_a_look_that_cannot_tell_gives_up(look):
    assert [type(remark) for remark in remarks(**look)] == [GaveUp]


def test_a_look_sets_how_much_is_too_much_and_names_the_cause():
    assert remarks(lambda calls: 300 * calls, look=Look(NEW_SHAPES, least_bytes=1000)) == []
    (symptom,) = remarks(lambda calls: 7000 * calls, look=Look(NEW_SHAPES, least_bytes=1000))
    assert isinstance(symptom, Symptom) and symptom.cause == NEW_SHAPES and "each new shape" in symptom.message
