import datetime
from dataclasses import dataclass

import numpy as np
import pytest

from ortstress.targets.judging.values import RAISING, Comparer, Opaque, result_of, result_of_error


@dataclass
class Answer:
    scores: np.ndarray
    labels: list


class Plain:
    def __init__(self, text):
        self.text, self._cache = text, object()


def differences(actual, expected, **tolerance):
    return list(Comparer(**tolerance).differences(result_of(actual), result_of(expected)))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([1.0001, np.nan]), np.float32([1.0, np.nan])),
        ({"b": 1, "a": (0.1 + 0.2, None)}, {"a": (0.3, None), "b": 1}),
        (Plain("x"), Plain("x")),
        ({3, 1, 2}, {1, 2, 3}),
        ([0.5] * 100, [0.5] * 99 + [0.5000001]),
    ],
)
def test_these_agree(actual, expected):
    assert differences(actual, expected) == []


@pytest.mark.parametrize(
    ("actual", "expected", "where"),
    [
        (Answer(np.float32([1.1]), ["a"]), Answer(np.float32([1.0]), ["a"]), "result.scores"),
        (Answer(np.zeros(1), ["a", "b"]), Answer(np.zeros(1), ["a"]), "result.labels"),
        ({"ids": np.int64([1000001])}, {"ids": np.int64([1000000])}, "result['ids']"),
        (np.zeros((1, 2)), np.zeros((2, 1)), "result"),
        ([Plain("x")], [Plain("y")], "result[0].text"),
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), "result"),
        (None, np.zeros(2), "result"),
    ],
)
def test_a_difference_is_named_by_its_path(actual, expected, where):
    assert differences(actual, expected) == [where]


def test_a_tolerance_loosens_the_comparison():
    assert differences(np.float32([1.05]), np.float32([1.0]), rtol=0.1) == []


def test_a_result_is_copied_at_once():
    buffer = np.zeros(2)
    result = result_of([buffer])
    buffer += 1
    assert result.parts["result[0]"].tolist() == [0, 0]


def test_a_container_may_hold_itself():
    ring = []
    ring.append(ring)
    assert differences(ring, ring) == []


def test_what_cannot_be_read_is_marked():
    assert result_of(object()).parts == {"result": Opaque("object")}


def test_an_exception_counts_where_the_result_is_ignored():
    found = Comparer().differences(result_of_error(KeyError(1), ""), result_of(1), ignored={"result"})
    assert list(found) == [RAISING]
