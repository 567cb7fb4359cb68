"""Decides how much can be checked of the outputs that a random operator feeds."""

import dataclasses
import math
from collections.abc import Sequence

from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.references import ReferenceMaker
from ortstress.model.plan import SessionPlan
from ortstress.model.serial import SerialRequest
from ortstress.scenario.model_copies import with_loud_noise

# A fair coin agrees with itself this often once in four billion times.
_RUNS = 32
# A slow model gets fewer, down to two of each input. Its outputs are seldom a single coin.
_SECONDS = 2.0
# The first runs of this many new sessions show what chance alone does to an output.
_SESSIONS = 16


def settle_noise(references: ReferenceMaker, plan: SessionPlan, run_seconds: float) -> SessionPlan:
    """Takes a plan in which no output behind a random operator is compared, and returns the strictest that holds."""
    noisy = [name for name in plan.uncompared if name not in plan.unchecked]
    if not noisy:
        return plan
    runs = min(_RUNS, _SECONDS / max(run_seconds, 1e-6))
    request = SerialRequest(tuple(range(plan.input_count)) * max(2, math.ceil(runs / plan.input_count)))
    steady = _steady_outputs(references, plan, noisy, request)
    plan = dataclasses.replace(plan, uncompared=tuple(name for name in plan.uncompared if name not in steady))
    by_chance = _by_chance(references, plan, _ask(references, plan, request))
    return dataclasses.replace(plan, unchecked=(*plan.unchecked, *sorted(by_chance)))


def _ask(references: ReferenceMaker, plan: SessionPlan, request: SerialRequest) -> Observation:
    return references.asker.ask(plan, request, references.hang_limits)


def _loud(references: ReferenceMaker, plan: SessionPlan, seed: int = 0) -> SessionPlan:
    path = with_loud_noise(references.model, references.asker.folder / "loud", seed)
    return dataclasses.replace(plan, model=str(path))


def _steady_outputs(
    references: ReferenceMaker, plan: SessionPlan, noisy: Sequence[str], request: SerialRequest
) -> set[str]:
    """Agreeing a few times is not enough: noise may only seldom show. It must not show when amplified either."""
    strict = dataclasses.replace(plan, uncompared=plan.unchecked)
    plain = _ask(references, strict, request)
    steady = set(noisy) - plain.differing
    if not steady or plain.has_failed or references.model.is_ort_format:
        return set()
    loud = _ask(references, _loud(references, strict), request)
    return set() if loud.has_failed else steady - loud.differing


def _by_chance(references: ReferenceMaker, plan: SessionPlan, observation: Observation) -> set[str]:
    """Of the random outputs that lost their rank or their finiteness, those that do so in a first run too."""
    irregular = observation.differing.intersection(plan.uncompared)
    if not irregular or references.model.is_ort_format:
        return irregular
    inputs = [run.input for run in observation.runs if irregular.intersection(run.differing)]
    found: set[str] = set()
    for seed in range(_SESSIONS):
        first = _ask(references, _loud(references, plan, seed), SerialRequest((inputs[seed % len(inputs)],)))
        found |= irregular if first.has_failed else first.differing & irregular
        if found == irregular:
            break
    return found
