import numpy as np

from ortstress.scenario.corpus.example import Attempt
from ortstress.scenario.corpus.scaling import other_values, size_that_splits

FEEDS = {"table": np.ones((4, 4), np.float32), "rows": np.array([[0], [2]]), "updates": np.ones((2, 4), np.float32)}


def scatter(splits_from):
    def attempt(feeds):
        if len(feeds["rows"]) != len(feeds["updates"]):
            return Attempt(refusal="one update for each row")
        return Attempt(is_split=len(feeds["rows"]) >= splits_from)

    return attempt


def test_the_inputs_that_must_agree_grow_together_until_the_pool_splits():
    stretch, times = size_that_splits(FEEDS, scatter(splits_from=1000))
    assert (stretch.names, stretch.axis) == (("rows", "updates"), 0)
    assert 1000 <= len(stretch.applied(FEEDS, times)["rows"]) < 16_000


def test_a_kernel_that_never_splits_gets_no_large_size():
    assert size_that_splits(FEEDS, scatter(splits_from=float("inf"))) is None


def test_other_values_change_every_float_and_leave_later_indices():
    changed = next(other_values(FEEDS, 1))
    assert [name for name in FEEDS if not np.array_equal(FEEDS[name], changed[name])] == ["table", "updates"]
