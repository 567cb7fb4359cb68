import pytest
from support.lab import scenario

from ortstress.search.portfolio import Portfolio, make_searchers
from ortstress.search.strategies import CHOICES, STRATEGIES


def test_every_strategy_hands_over_to_one_that_exists():
    assert {strategy.then for strategy in STRATEGIES.values()} <= {*STRATEGIES, None}


def test_explore_and_stress_split_the_strategies_between_them():
    assert sorted(CHOICES["explore"] + CHOICES["stress"]) == sorted(CHOICES["auto"]) == sorted(STRATEGIES)


def test_a_mistyped_strategy_runs_no_other_in_its_place(lab):
    with pytest.raises(KeyError, match="boundry"):
        make_searchers([lab.prepare(scenario(["run"], ["run"]))], "boundry", 1, None)


def test_the_audit_goes_first_and_a_fixed_number_of_trials_is_kept(lab):
    portfolio = Portfolio(make_searchers([lab.prepare(scenario(["run"], ["run"]))], "explore", 1, 120))
    strategies = [strategy for strategy, _ in portfolio.outcomes(lab.runner.run_some)]
    first_other = next(number for number, strategy in enumerate(strategies) if strategy != "audit")
    assert first_other > 0 and "audit" not in strategies[first_other:]
    assert len(strategies) == 120
