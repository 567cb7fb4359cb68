"""Puts into words what a session's inputs cover, and each gap with its remedy."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortstress.engine.setup.answers import variety_of
from ortstress.engine.setup.providers import operators_on_cpu, provider_gaps
from ortstress.engine.setup.references import Attempt
from ortstress.model.coverage import SessionRecord, SetupGap
from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import BFLOAT16
from ortstress.scenario.model_copies import Branch
from ortstress.scenario.model_info import ModelInfo
from ortstress.workers.comparison import relative_tolerance

# A message names this many outputs, branches or files, and counts the rest.
_MOST_NAMED = 3


@dataclass(frozen=True)
class Facts:
    plan: SessionPlan
    model: ModelInfo
    attempts: Sequence[Attempt]
    # Where the inputs came from.
    origin: str
    ignored: Sequence[str]
    # None if that could not be measured.
    missed: Sequence[Branch] | None
    # None if there is no pool, or set-up failed before it could be tried.
    pool_used: bool | None

    @property
    def random(self) -> list[str]:
        return [name for name in self.plan.uncompared if name not in self.ignored]


def record_of(facts: Facts, not_carried: Sequence[str]) -> SessionRecord:
    plan, model = facts.plan, facts.model
    unrun = model.nodes_in_branches if facts.missed is None else sum(branch.nodes for branch in facts.missed)
    gaps = [*_gaps(facts, unrun), *(("state_not_carried", message) for message in not_carried)]
    return SessionRecord(
        session=plan.name,
        model=model.path.name,
        model_sha256=model.sha256,
        inputs=facts.origin,
        distinct_inputs=len({attempt.digest for attempt in facts.attempts}),
        shapes=tuple(dict.fromkeys(attempt.shapes for attempt in facts.attempts)),
        outputs=len(plan.output_types.keys() - facts.ignored),
        outputs_compared=len(plan.output_types.keys() - plan.uncompared),
        tolerances=_tolerances(facts),
        nodes=model.node_count,
        nodes_run=model.node_count - unrun,
        pool_used=bool(facts.pool_used),
        gaps=tuple(SetupGap(kind, f"Session {plan.name}: {message}") for kind, message in gaps),
        fell_back=operators_on_cpu(facts.attempts),
    )


def _tolerances(facts: Facts) -> dict[str, str]:
    plan, found = facts.plan, {}
    answers = (attempt.answer() for attempt in facts.attempts if attempt.is_accepted)
    for (name, kind), parts in zip(plan.output_types.items(), next(answers, []), strict=False):
        type_name = "bfloat16" if kind == BFLOAT16 else parts[-1].dtype.name if parts else ""
        rtol = relative_tolerance(plan, type_name)
        if name in facts.ignored:
            found[name] = "ignored"
        elif name in plan.uncompared:
            found[name] = "random: not checked" if name in plan.unchecked else "random: type, rank and finiteness only"
        elif rtol is None:
            found[name] = "exactly"
        else:
            found[name] = f"rtol {rtol:g}, atol {'rtol x the median magnitude' if plan.atol is None else plan.atol}"
    return found


def _gaps(facts: Facts, unrun: int) -> Iterator[tuple[str, str]]:
    if any(attempt.has_died for attempt in facts.attempts):
        yield (
            "no_reference",
            "ORT died on an input, so its answers are not compared. Mend that, or give other `samples`.",
        )
        return
    if facts.random:
        is_checked = set(facts.random).isdisjoint(facts.plan.unchecked)
        rest = ", so only type, rank and finiteness are checked" if is_checked else ""
        remedy = f"{_steadying(facts)} accept it with `ignore_outputs`."
        yield "outputs_not_compared", f"a random operator changes {_outputs(facts.random)} in every run{rest}. {remedy}"
    yield from _gaps_in_answers(facts)
    yield from provider_gaps(facts.plan, facts.attempts)
    if facts.missed is None:
        problem = "which of its branches ran could not be measured"
        remedy = "Test the .onnx form too." if facts.model.is_ort_format else "Check that `samples` reach each."
        yield "nodes_not_run", f"{problem}, so {unrun} of {facts.model.node_count} nodes may never run. {remedy}"
    elif unrun:
        largest = [each.description for each in sorted(facts.missed, key=lambda each: -each.nodes)]
        remedy = "Reach them with `samples`, or with `choices` for the input that decides."
        yield "nodes_not_run", f"{unrun} of {facts.model.node_count} nodes never run, in {some_of(largest)}. {remedy}"
    if facts.pool_used is False:
        remedy = "Give larger `dims` or `samples`, or set `intra_op_num_threads: 1` if real inputs are this small."
        yield "pool_not_used", f"no input is large enough for ORT to give its thread pool any work. {remedy}"


def _steadying(facts: Facts) -> str:
    names = facts.model.noise_inputs
    if not names:
        return "No input is seen to scale the noise. Give `inputs` that turn it off if there are any, or"
    setting = shlex.quote(f"sessions.{facts.plan.name}.inputs.{names[0]}.value=0")
    inputs = f"{'input' if len(names) == 1 else 'inputs'} {some_of([repr(name) for name in names])}"
    return f"Zeros in {inputs} might steady it: put them in `samples` or `inputs`, as with --set {setting}. Or"


def _gaps_in_answers(facts: Facts) -> Iterator[tuple[str, str]]:
    variety = variety_of(facts.plan, facts.attempts)
    remedy = "Give real inputs with `samples`, or a range with `low` and `high` in `inputs`."
    if variety.only_nan:
        yield "answers_all_alike", f"every input gives only NaN for {_outputs(variety.only_nan)}. {remedy}"
    elif variety.nan_shares and not variety.varied:
        problem = "every input gives the same answer" if len(facts.attempts) > 1 else "there is only one input"
        if not facts.model.inputs:
            problem, remedy = "the model takes no input", "Test it as part of a model that takes one."
        yield "answers_all_alike", f"{problem}, so a call that got another's answer would pass. {remedy}"


def _outputs(names: Sequence[str]) -> str:
    return f"{'output' if len(names) == 1 else 'outputs'} {some_of([repr(name) for name in names])}"


def some_of(names: Sequence[str]) -> str:
    named = ", ".join(names[:_MOST_NAMED])
    return named if len(names) <= _MOST_NAMED else f"{named} and {len(names) - _MOST_NAMED} more"
