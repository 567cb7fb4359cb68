import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortstress.profiling.accumulators import Moments, Reservoir
from ortstress.profiling.latency import Latencies

numbers = st.lists(st.floats(0, 1e9), max_size=200)


def moments_of(values):
    moments = Moments()
    for value in values:
        moments.add(value)
    return moments


def reservoir_of(values, size, rng):
    reservoir = Reservoir(size)
    for value in values:
        reservoir.add(value, rng)
    return reservoir


@given(st.lists(numbers, min_size=1, max_size=4).filter(lambda parts: sum(map(len, parts)) > 1))
def test_merged_moments_match_numpy(parts):
    moments, values = moments_of(parts[0]), np.concatenate(parts)
    for part in parts[1:]:
        moments.merge(moments_of(part))
    assert moments.count == len(values)
    assert moments.mean == pytest.approx(values.mean(), rel=1e-9, abs=1e-6)
    assert moments.variance == pytest.approx(values.var(ddof=1), rel=1e-6, abs=1e-3)


def test_a_large_offset_does_not_swamp_the_variance():
    assert moments_of([1e12 + 1, 1e12 + 2, 1e12 + 3]).variance == pytest.approx(1)


@given(numbers.filter(bool), numbers)
def test_a_reservoir_with_room_gives_numpys_percentiles(first, second):
    rng = random.Random(0)
    reservoir = reservoir_of(first, 400, rng)
    reservoir.merge(reservoir_of(second, 400, rng), rng)
    assert reservoir.percentiles(50, 95, 99) == pytest.approx(np.percentile(first + second, [50, 95, 99]), abs=1e-6)


@given(st.integers(0, 5000))
def test_a_full_reservoir_stays_a_fair_sample_when_unequal_parts_merge(split):
    rng, values = random.Random(split), list(range(5000))
    reservoir = reservoir_of(values[:split], 500, rng)
    reservoir.merge(reservoir_of(values[split:], 500, rng), rng)
    assert (reservoir.seen, len(set(reservoir.values))) == (5000, 500)
    assert reservoir.percentiles(25, 50, 95) == pytest.approx(np.percentile(values, [25, 50, 95]), abs=500)


@given(st.lists(st.integers(1000, 10**11), min_size=1, max_size=300))
def test_latency_percentiles_are_within_a_percent_of_a_sample_at_their_rank(values):
    latencies = Latencies()
    latencies.add(np.array(values))
    found, ordered = latencies.milliseconds(), sorted(values)
    assert found["max"] == max(values) / 1e6
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        rank = int(len(values) * share)
        assert ordered[max(0, rank - 1)] * 0.99 <= found[name] * 1e6 <= ordered[rank] * 1.01
