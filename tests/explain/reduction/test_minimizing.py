from hypothesis import given
from hypothesis import strategies as st

from ortstress.explain.reduction.minimizing import fewest

NODES = tuple(range(300))


def never_late():
    return False


@given(st.sets(st.sampled_from(NODES), min_size=1, max_size=3))
def test_exactly_the_nodes_that_are_needed_remain(needed):
    assert set(fewest(NODES, [], needed.issubset, never_late)) == needed


def test_a_right_guess_takes_one_try():
    tried = []
    assert fewest(NODES, [[187]], lambda kept: tried.append(kept) or 187 in kept, never_late) == (187,)
    assert tried == [(187,)]


def test_a_wrong_guess_is_not_trusted():
    assert fewest(NODES, [[5]], lambda kept: 187 in kept, never_late) == (187,)


def test_when_time_runs_out_the_last_failing_subset_stands():
    tried = []
    kept = fewest(NODES, [], lambda kept: tried.append(kept) or 187 in kept, lambda: len(tried) >= 3)
    assert kept == tuple(range(150, 225))
