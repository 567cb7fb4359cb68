"""Runs all inputs on one session, on one thread: what differs from the references there is a fault."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.checks.evidence import Expectation, Shape
from ortstress.checks.shapes import REPLAY, recorded_runs
from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.noise import settle_noise
from ortstress.engine.setup.references import Attempt, ModelRefused, ReferenceMaker
from ortstress.engine.watchdog import HangLimits
from ortstress.errors import CannotRun
from ortstress.model.plan import SessionPlan
from ortstress.model.serial import SerialRequest
from ortstress.profiling.trace import Trace, read_trace
from ortstress.scenario.model_info import ModelInfo

# Enough for a drift of a millionth a run to pass float32's tolerance.
_CREEP_RUNS = 2000
_CREEP_SECONDS = 2.0


@dataclass(frozen=True)
class Survey:
    # Serial, and with the last word on which outputs are compared.
    plan: SessionPlan
    run_seconds: float
    creation_seconds: float
    fault: Observation | None
    # The runs of all inputs on one session, if it came to those and they were right.
    runs: Observation | None = None


def survey(references: ReferenceMaker, plan: SessionPlan, attempts: Sequence[Attempt]) -> Survey:
    first_seconds = max(attempt.seconds for attempt in attempts)
    creation_seconds = min(attempt.observation.answer.creation_seconds for attempt in attempts)
    for number, attempt in enumerate(attempts):
        if attempt.has_died:
            death = dataclasses.replace(attempt.observation, request=SerialRequest((number,)))
            return Survey(plan, first_seconds, creation_seconds, death)
    plan = settle_noise(references, plan, first_seconds)
    # Each input follows itself or another, and the first is also run twice in a row.
    numbers = range(plan.input_count)
    request = SerialRequest((0, *numbers, *reversed(numbers)))
    # As for a trial: first runs have shown what a run takes.
    hang_limits = HangLimits(asleep_seconds=2 + 10 * first_seconds, cpu_seconds=6 + 50 * first_seconds)
    observation = references.asker.ask(plan, request, hang_limits, fresh=plan.is_expensive)
    if not observation.is_clean:
        return Survey(plan, first_seconds, creation_seconds, observation)
    run_seconds = max(run.seconds for run in observation.runs[-plan.input_count :])
    fault = _creep(references, plan, observation, hang_limits)
    return Survey(plan, run_seconds, observation.answer.creation_seconds, fault, observation)


def _creep(
    references: ReferenceMaker, plan: SessionPlan, seen: Observation, hang_limits: HangLimits
) -> Observation | None:
    """An answer whose last digits change may be rounding, or may be drifting slowly. Many more runs tell which."""
    compared = [index for index, name in enumerate(plan.output_types) if name not in plan.uncompared]
    answers = {(run.input, *(run.digests[index] for index in compared)) for run in seen.runs}
    if len(answers) == plan.input_count:
        return None
    runs = min(_CREEP_RUNS, int(_CREEP_SECONDS / max(1e-6, *(run.cpu_seconds for run in seen.runs[1:]))))
    request = SerialRequest(tuple(turn % plan.input_count for turn in range(runs)))
    longer = references.asker.ask(plan, request, hang_limits)
    if longer.is_clean:
        return None
    # The trial needs only the runs up to the first that failed.
    count = next((turn for turn, run in enumerate(longer.runs, 1) if run.error or run.differing), runs)
    answer = dataclasses.replace(longer.answer, runs=longer.runs[:count])
    return dataclasses.replace(longer, request=SerialRequest(request.inputs[:count]), answer=answer)


def expectation_of(references: ReferenceMaker, plan: SessionPlan) -> Expectation:
    """Two traces, to tell which events are steady."""
    model, request = references.model, SerialRequest(tuple(range(plan.input_count)), profiled=True)
    paths = [references.asker.ask(plan, request, references.hang_limits).answer.trace for _ in range(2)]
    views = [[run.shape for run in recorded_runs(read_trace(path))] if path else [] for path in paths]
    shapes: list[Shape | None] = []
    # A random branch may agree with itself twice, so the model's structure has the last word.
    if all(len(view) == plan.input_count for view in views) and not (model.random_outputs and model.control_flow):
        shapes = [first if first == second else None for first, second in zip(*views, strict=True)]
    return Expectation(shapes, altered_names(model))


def altered_names(model: ModelInfo) -> dict[str, str]:
    altered = {}
    for name in filter(lambda name: "\\" in name, model.node_names):
        try:
            unescaped = json.loads(f'"{name}"')
        except ValueError:
            continue  # this one breaks the whole file
        if unescaped not in model.node_names:
            altered[unescaped] = name
    return altered


def require_replay(references: ReferenceMaker, plan: SessionPlan) -> None:
    """A replay records a model_run and no node. A trace that cannot be read proves nothing."""
    observation = references.asker.ask(plan, SerialRequest((), replays=True), references.hang_limits)
    if observation.answer.refusal:
        raise ModelRefused(observation.answer.refusal)
    if observation.ending is not None:
        return  # every trial captures too, and will show it
    path = observation.answer.trace
    trace = read_trace(path) if path else Trace("", problem="it was not written")
    launches = [run.shape for run in recorded_runs(trace)][-plan.input_count :]
    if launches != [REPLAY] * plan.input_count:
        reason = trace.problem or "it shows nodes running after the capture"
        raise CannotRun(f"session {plan.name}: the trace does not prove that {plan.provider} replays: {reason}.")
