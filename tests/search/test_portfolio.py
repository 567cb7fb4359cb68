import pytest
from support.lab import scenario

from ortstress.search.portfolio import Portfolio, make_searchers
from ortstress.search.strategies import CHOICES, STRATEGIES


def test_explore_and_stress_split_the_strategies_between_them():
    assert sorted(CHOICES["explore"] + CHOICES["stress"]) == sorted(CHOICES["auto"]) == sorted(STRATEGIES)


def test_a_mistyped_strategy_runs_no_other_in_its_place(lab):
    with pytest.raises(KeyError, match="boundry"):
        make_searchers([lab.prepare(scenario(["run"], ["run"]))], "boundry", 1, None)


def test_the_audit_goes_first_and_a_fixed_number_of_trials_is_kept(lab):
    portfolio = Portfolio(make_searchers([lab.prepare(scenario(["run"], ["run"]))], "explore", 1, 120))
    strategies = [strategy for strategy, _ in portfolio.outcomes(lab.runner.run_some)]
    assert strategies[:6] == ["audit"] * 5 + ["random"]
    assert len(strategies) == 120


def test_a_search_with_no_budget_ends_with_its_plan(lab):
    subject = lab.prepare(scenario(["run"], ["run"]))
    # As one of sixty variants, it has a short plan.
    portfolio = Portfolio(make_searchers([subject] * 60, "random", 1, None)[:1], ends_with_plan=True)
    assert portfolio.trials_left == 10
    assert len(list(portfolio.outcomes(lab.runner.run_some))) == 10
    assert not portfolio.explored.has_more_to_try
