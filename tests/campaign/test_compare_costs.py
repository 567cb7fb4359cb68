import pytest

from ortstress.campaign.compare.costs import ROUNDS, ratio_of


def test_a_drift_of_the_machine_that_both_releases_meet_cancels():
    olds = [1.0 + number for number in range(ROUNDS)]
    ratio = ratio_of("p50_ms", "", olds, [2 * each for each in olds])
    assert (ratio.low, ratio.ratio, ratio.high) == pytest.approx((2, 2, 2))


def test_noise_gives_an_interval_around_one():
    ratio = ratio_of("p50_ms", "", [1.0] * ROUNDS, [0.5, 2.0] * (ROUNDS // 2))
    assert (ratio.low, ratio.ratio, ratio.high) == pytest.approx((0.538, 1, 1.858), abs=0.001)
