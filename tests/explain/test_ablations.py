from types import SimpleNamespace

import pytest
from support.lab import schedule

from ortstress.engine.results import Rate
from ortstress.explain import ablations
from ortstress.explain.ablations import Effect, Failure
from ortstress.model.steps import Run
from ortstress.model.trial import Step, Thread, Trial
from ortstress.search.hunt import Catch

THREADS = (Thread("a", (Step.of(Run(), "main"),)),) * 2
FREE = Trial(("main",), THREADS)
RACE = Trial(("main",), THREADS, schedule([0, 1], (0, 0, None)))


class ScriptedReproducer:
    """Each rate is what a repeat or a search comes to, by subject."""

    def __init__(self, repeated, **searched):
        self._repeated, self._searched = repeated, searched

    def repeat(self, subject, trial, tries, seconds, hits):
        return Catch(self._repeated, object() if self._repeated.hits else None)

    def search(self, subjects, strategy, seconds, trials):
        return Catch(self._searched[subjects[0]])


def effect(trial, rate, reproducer, **more):
    failure = Failure(reproducer, SimpleNamespace(subject="original", trial=trial), "wrong_output", rate, 1.0)
    return failure.effect_of("ablated", trial, **more)


@pytest.mark.parametrize(
    ("repeated", "expected"),
    [(Rate(1, 4), Effect.STILL_FAILS), (Rate(0, 30), Effect.STOPS), (Rate(0, 29), Effect.UNDETERMINED)],
)
def test_a_quiet_ablation_counts_once_three_failures_were_to_be_expected(repeated, expected):
    assert effect(FREE, Rate(1, 10), ScriptedReproducer(repeated)) is expected


@pytest.mark.parametrize(
    ("ablated", "original", "expected"),
    [
        (Rate(1, 50), Rate(1, 10), Effect.STILL_FAILS),
        (Rate(0, 120), Rate(1, 10), Effect.STOPS),
        (Rate(0, 20), Rate(1, 10), Effect.UNDETERMINED),
        (Rate(0, 120), Rate(0, 120), Effect.UNDETERMINED),
    ],
    ids=["found elsewhere", "gone", "a short search", "a search that misses it anyway"],
)
def test_a_race_is_gone_only_if_a_search_that_would_find_it_does_not(monkeypatch, ablated, original, expected):
    monkeypatch.setattr(ablations, "narrowed_to", lambda subject, trial: subject)
    reproducer = ScriptedReproducer(Rate(0, 3), ablated=ablated, original=original)
    assert effect(RACE, Rate(20, 20), reproducer, with_control=True) is expected
