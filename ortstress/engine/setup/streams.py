"""Runs each stream alone, and keeps every run of it as an input with its reference.

So a run of a stream is an ordinary input, whose carried values are the answer to the input before it. In a trial, a
thread that takes those two in a row passes on the outputs that it really got.
"""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortstress.checks.causes import essence
from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.record import some_of
from ortstress.engine.setup.references import Attempt, ReferenceMaker
from ortstress.errors import BadInput
from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import Value, digest_of, read_arrays
from ortstress.scenario import limits
from ortstress.scenario.carry import Carry, left_behind
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.model_info import ModelInfo
from ortstress.scenario.program import expand_actors
from ortstress.scenario.variant import Variant

# Enough for a state that was damaged in one run to show in the answers of later ones.
_LEAST_RUNS = 4


def runs_in_a_row(variant: Variant, session: str) -> int:
    """The most that one thread makes on the session. A load goes round and round."""
    counts = [
        sum(step.session == session and step.action.runs for step in thread.steps) for thread in expand_actors(variant)
    ]
    return max(counts) * (limits.SAMPLES if variant.scenario.load else 1)


def not_carried(variant: Variant, plan: SessionPlan, model: ModelInfo, refusal: str) -> list[str]:
    """Why state was not fed back, with the remedy. An empty `carry` says that none is to be."""
    written, runs, problems = variant.scenario.sessions[plan.name].carry, runs_in_a_row(variant, plan.name), []
    if written != {} and runs and plan.graph is None and (pairs := left_behind(model, plan.streams.carry)):
        name, output = next(iter(pairs.items()))
        problems.append(
            f"{some_of([repr(each) for each in pairs])} {'looks' if len(pairs) == 1 else 'look'} like state from an "
            f"earlier run, but no run was fed its predecessor's. Name each with its output in `carry`, as in "
            f"`carry: {json.dumps({name: output})}`, or write `carry: {{}}` if there is none."
        )
    if written and not plan.streams.continuing:
        why = f": {essence(refusal).rstrip('.')}" if refusal else ""
        problems.append(f"no stream got past its first run{why}. Check `carry`, or give `samples` of a first run.")
    elif written and runs == 1:
        problems.append("no thread runs it twice, so nothing was carried. Add `repeat` to its callers.")
    return problems


class Streams:
    def __init__(self, references: ReferenceMaker, maker: InputMaker, carry: Carry) -> None:
        self._references = references
        self._maker = maker
        self._carry = carry
        # What the model said when it last refused its own state.
        self.refusal = ""

    def unroll(self, starts: Sequence[tuple[Recipe, Attempt]], wanted_runs: int) -> list[Attempt]:
        """The runs of each stream, one stream after another."""
        most = limits.SAMPLES_FOR_LARGE_MODEL if self._references.plan.large else 4 * limits.SAMPLES
        length = max(_LEAST_RUNS, min(wanted_runs, most // len(starts)))
        return [attempt for recipe, first in starts for attempt in self._stream(recipe, first, length)]

    def _stream(self, recipe: Recipe, last: Attempt, length: int) -> Iterator[Attempt]:
        yield last
        for turn in range(1, length):
            following = self._following(dataclasses.replace(recipe, turn=turn), last) if last.is_accepted else None
            if following is None:
                return
            yield (last := following)

    def _following(self, recipe: Recipe, last: Attempt) -> Attempt | None:
        state = state_after(last, self._carry)
        if state is None:
            self.refusal = "a carried output is empty"
            return None
        for sizes in (self._maker.growth.one_step, {}):
            try:
                values = self._maker.make(dataclasses.replace(recipe, sizes={**recipe.sizes, **sizes}), state)
            except BadInput:
                continue
            attempt = self._references.attempt(values)
            if attempt.is_accepted or attempt.has_died:
                return attempt
            self.refusal = attempt.observation.error
        return None


def state_after(attempt: Attempt, carry: Carry) -> dict[str, Value] | None:
    answer = dict(zip(attempt.plan.output_types, attempt.answer(), strict=True))
    if any(len(answer[output]) != 1 for output in carry.values()):
        return None
    return {name: answer[output][0] for name, output in carry.items()}


def continuing(attempts: Sequence[Attempt], carry: Carry) -> tuple[int, ...]:
    """The inputs whose state is the answer to the one before. The values tell, so a case need store nothing more."""
    found = []
    for number in range(1, len(attempts) if carry else 0):
        last, plan = attempts[number - 1], attempts[number].plan
        state = state_after(last, carry) if last.is_accepted else None
        values = dict(zip(plan.input_types, read_arrays(Path(plan.folder) / "inputs-0.npz"), strict=True))
        if state is not None and digest_of(list(state.values())) == digest_of([values[name] for name in state]):
            found.append(number)
    return tuple(found)


def state_repeats(plan: SessionPlan, carry: Carry, attempts: Sequence[Attempt], seen: Sequence[Observation]) -> bool:
    """Whether all these serial runs gave the very bytes of their references for the carried outputs."""
    places = [place for place, name in enumerate(plan.output_types) if name in carry.values()]
    return all(
        run.digests[place] == attempts[run.input].observation.runs[0].digests[place]
        for observation in seen
        for run in observation.runs
        for place in places
    )
