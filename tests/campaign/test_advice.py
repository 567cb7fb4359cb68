"""A gap's advice names what ended the search, and only settings that its caller has."""

import dataclasses
import re

import pytest
from support.campaigns import run_here, variants_from
from support.lab import scenario

from ortstress.campaign.advice import CALLERS, CLUSTER, COMMAND, SWEEP, Advice, Ending
from ortstress.campaign.events import Bus
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.engine.worker import Interrupted
from ortstress.scenario.schema import Search

TWO_RUNS = ["run"], ["run"]


def searching(*threads, **search):
    return scenario(*threads or TWO_RUNS, top={"search": {"strategy": "audit", "budget": "10m"} | search})


def advice_in(report):
    gaps = [gap for gap in report.gaps if gap.kind in ("audit_unfinished", "shared_writes_not_raced")]
    (advice,) = {gap.message.partition(". ")[2] for gap in gaps}
    return advice


@pytest.mark.parametrize(
    ("search", "advice"),
    [
        ({"trials": 3}, "The search had used its trials. Raise search.trials."),
        ({"trials": 9999, "budget": "1us"}, "The budget ran out. Raise --budget, or add workers with -j."),
    ],
)
def test_the_limit_that_was_reached_is_the_one_to_raise(lab, search, advice):
    assert advice_in(run_here(lab, searching(**search))) == advice


def test_a_search_that_a_finding_stopped_asks_for_no_more_time(lab, racy):
    data = searching(stop_at=["wrong_output"]) | {"sessions": {"main": racy.session("ScratchMember", nodes=4)}}
    assert advice_in(run_here(lab, data)).startswith("The search stopped at a finding.")


@pytest.mark.parametrize("trials", [None, 9999])
def test_a_search_with_nothing_to_try_asks_for_neither_time_nor_trials(lab, trials):
    # With one thread and no pool, the audit has no rival and no shard.
    report = run_here(lab, searching(["run"], **{"trials": trials} if trials else {}))
    assert report.verdict == "inconclusive"
    assert "ran out of things to try" in report.reason and "Raise" not in report.reason


def test_more_time_is_no_advice_for_what_the_strategy_never_does():
    advice = Advice(COMMAND, Search(strategy="audit"), Ending.BUDGET)
    assert advice.more_of("shared_state") == "The strategy `audit` does not do that. Use --strategy auto."
    assert advice.more_of("audit") == advice.more_trials


def test_an_interrupted_search_says_so(new_lab):
    def interrupt(event):
        if getattr(event, "number", 0) == 3:
            raise Interrupted

    run = Run(variants_from(searching()), Tally(Bus([interrupt])))
    with pytest.raises(Interrupted):
        run.perform([new_lab().runner])
    assert advice_in(run.conclude("interrupted").report) == "The search has not run to its end: interrupted."


@pytest.mark.parametrize(
    ("caller", "options"),
    [
        (COMMAND, {"--budget", "-j", "--strategy"}),
        (CLUSTER, {"--budget", "--strategy"}),
        (SWEEP, {"--budget", "--strategy"}),
        (CALLERS["race"], set()),
        (CALLERS["pytest"], set()),
        (CALLERS["race-with-budget"], {"--ortstress-budget"}),
        (CALLERS["pytest-with-budget"], {"--ortstress-budget"}),
    ],
)
def test_no_ending_names_an_option_that_the_caller_lacks(caller, options):
    base = Advice(caller, Search(strategy="stress"), None)
    every = [dataclasses.replace(base, ending=ending) for ending in (None, *Ending)]
    words = " ".join(f"{each.more_time} {each.more_trials} {each.more_of('audit')}" for each in every)
    assert set(re.findall(r"(?<= )-[-\w]+", words)) == options
