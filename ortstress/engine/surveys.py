"""Tells a failure of the user's code from one that a survey caused.

A survey keeps the code's objects alive, so what waits for one to be dropped goes wrong in every survey, and never
without one. Any other pattern is a fault that comes and goes, and it stands.
"""

from collections.abc import Callable
from dataclasses import replace

from ortstress.checks.evidence import GaveUp, Symptom
from ortstress.engine.outcome import Outcome
from ortstress.model.trial import Trial

# A fault that comes at random follows that pattern this long in under one case of a hundred.
_ROUNDS = 4


def unless_survey_caused(outcome: Outcome, run_again: Callable[[Trial], Outcome]) -> Outcome:
    """A symptom that the survey caused becomes a gap, which still says what failed."""
    trial = outcome.trial
    if outcome.history.code is None or trial == trial.without_survey():
        return outcome
    suspects = outcome.symptoms
    for _ in range(_ROUNDS):
        if not suspects:
            return outcome
        if (unsurveyed := run_again(trial.without_survey())).symptoms:
            return replace(outcome, unsurveyed=unsurveyed)
        again = run_again(trial)
        suspects = [symptom for symptom in suspects if again.symptom(symptom.key)]
    standing = [symptom for symptom in outcome.symptoms if symptom not in suspects]
    return replace(outcome, symptoms=standing, gave_up=[*outcome.gave_up, *map(_as_gap, suspects)])


def _as_gap(symptom: Symptom) -> GaveUp:
    return GaveUp(
        "code",
        "some trials failed only because ortstress keeps your objects alive while it records what each line uses, "
        f"so some lines may not have been raced. The failure was a {symptom.kind}: {symptom.message.rstrip('.')}. "
        "Release what you hold with `with`, and not in `__del__`.",
        cause=f"surveyed {symptom.kind} {symptom.cause}",
    )
