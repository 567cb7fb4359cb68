"""Sets up one session: its inputs, their references, and what they cover."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortstress.checks.evidence import Expectation
from ortstress.engine.setup.asking import Observation
from ortstress.engine.setup.branches import Branches
from ortstress.engine.setup.choosing import Chooser, InputsRefused
from ortstress.engine.setup.pool import Pool
from ortstress.engine.setup.providers import libraries_of, require_a_node
from ortstress.engine.setup.record import Facts, record_of, some_of
from ortstress.engine.setup.references import Attempt, ReferenceMaker
from ortstress.engine.setup.streams import Streams, continuing, not_carried, runs_in_a_row, state_repeats
from ortstress.engine.setup.survey import Survey, altered_names, expectation_of, require_replay, survey
from ortstress.errors import BadInput, CannotRun
from ortstress.model.coverage import SessionRecord
from ortstress.model.plan import Plan, ProcessPlan, SessionPlan, StreamPlan
from ortstress.model.tensors import Value
from ortstress.scenario.inputs.maker import InputMaker
from ortstress.scenario.variant import Variant
from ortstress.text import plural


@dataclass(frozen=True)
class ReadySession:
    plan: SessionPlan
    run_seconds: float
    creation_seconds: float
    expectation: Expectation
    record: SessionRecord
    fault: Observation | None
    # By module number: the path of each library that its provider loaded.
    libraries: dict[int, str]


class SessionSetup:
    """Shared by the sessions of all variants whose serial runs are alike, so that nothing is measured twice."""

    def __init__(self, references: ReferenceMaker, tell: Callable[[str], None]) -> None:
        self._references = references
        self._tell = tell
        self._branches = Branches(references)
        # What the model said when it refused its own state, in the streams that were chosen last.
        self._refusal = ""
        self._pools: dict[str, Pool] = {}
        # These two by the folder of the inputs.
        self._surveys: dict[str, Survey] = {}
        self._expectations: dict[str, Expectation] = {}

    def make_ready(
        self, variant: Variant, process: ProcessPlan, plan: SessionPlan, stored: Sequence[list[Value]] | None
    ) -> ReadySession:
        pool = self._pool(process, plan)
        self._refusal = ""
        attempts, origin = self._stored(stored) if stored else self._chosen(variant, plan, pool)
        require_a_node(plan, attempts)
        surveyed = self._survey(plan, attempts)
        serial, fault, pool_used = surveyed.plan, surveyed.fault, None
        serial_runs = [surveyed.runs]
        if pool is not None and fault is None:
            verdict = pool.verdict(serial)
            fault = verdict.fault
            serial_runs.append(verdict.runs)
            pool_used = verdict.is_used or any(action.is_async for action in variant.actions_on(plan.name))
            if verdict.rounded:
                names = ", ".join(map(repr, verdict.rounded))
                self._tell(
                    f"{plan.name}: output {names} differs with the pool's size, and is steady at each size. "
                    "That is rounding, not a race, so the pool's own answer is accepted too."
                )
        plan = dataclasses.replace(
            plan,
            folder=serial.folder,
            input_count=serial.input_count,
            uncompared=serial.uncompared,
            unchecked=serial.unchecked,
            serial_profile_problem=max(attempt.observation.answer.profile_problem for attempt in attempts),
            streams=_stream_plan(plan, attempts, serial_runs),
        )
        ignored = variant.scenario.sessions[plan.name].ignore_outputs
        missed = self._branches.missed_by(attempts)
        facts = Facts(plan, self._references.model, attempts, origin, ignored, missed, pool_used)
        record = record_of(facts, not_carried(variant, plan, self._references.model, self._refusal))
        expectation = self._expectation(variant, plan, surveyed)
        seconds = surveyed.run_seconds, surveyed.creation_seconds
        return ReadySession(plan, *seconds, expectation, record, fault, libraries_of(attempts))

    def close(self) -> None:
        """Leaves the worker to others. What was measured is kept for the next variant."""
        self._references.asker.finish()

    def _pool(self, process: ProcessPlan, plan: SessionPlan) -> Pool | None:
        if not plan.traits.is_orts_own or not Plan(process, {plan.name: plan}).uses_pool:
            return None
        key = repr((process.global_pool, plan.options))
        return self._pools.setdefault(key, Pool(self._references, plan, process.global_pool))

    def _stored(self, stored: Sequence[list[Value]]) -> tuple[list[Attempt], str]:
        if any(len(values) != len(self._references.model.inputs) for values in stored):
            raise BadInput("the stored inputs are not this model's. Restore the case's files as they were written.")
        attempts = [self._references.attempt(values) for values in stored]
        for attempt in attempts:
            if attempt.observation.error:
                raise InputsRefused(attempt)
        return attempts, f"{len(attempts)} stored"

    def _chosen(self, variant: Variant, plan: SessionPlan, pool: Pool | None) -> tuple[list[Attempt], str]:
        maker = InputMaker(variant, plan.name, self._references.model)
        # A load measures latency, and a lane captures a graph for each shape: both keep to the shapes asked for.
        varies_shapes = variant.scenario.load is None and plan.graph is None and not plan.fixed_dims
        is_async = any(action.is_async for action in variant.actions_on(plan.name))
        may_grow = varies_shapes and pool is not None and pool.splits_kernels and not is_async
        if skipped := maker.found.skipped:
            names = some_of([f"{path.parent.name}/{path.name}" for path in skipped])
            self._tell(f"{plan.name}: skipped {names}. To send such samples too, name them in a path or a glob.")
        chooser = Chooser(maker, self._references, varies_shapes)
        chooser.choose(self._branches, pool if may_grow else None)
        if plan.fixed_dims:
            sizes = ", ".join(f"{dim}={size}" for dim, size in plan.fixed_dims.items())
            chooser.additions.append(f"all with {sizes}, since {plan.traits.label} takes only fixed shapes")
        origin = ", ".join([_source(maker), *chooser.additions])
        if chooser.additions or len(maker.found.paths) > len(maker.sample_paths):
            self._tell(f"{plan.name}: inputs are {origin}.")
        if not plan.streams.carry:
            return chooser.attempts, origin
        streams = Streams(self._references, maker, plan.streams.carry)
        attempts = streams.unroll(chooser.starts, runs_in_a_row(variant, plan.name))
        self._refusal = streams.refusal
        return attempts, f"{origin}, as the first runs of {plural(len(chooser.starts), 'stream')}"

    def _survey(self, plan: SessionPlan, attempts: Sequence[Attempt]) -> Survey:
        serial = self._references.gather(attempts)
        if serial.folder not in self._surveys:
            if plan.graph and any(attempt.has_died for attempt in attempts):
                advice = "Use `run` in place of `replay`, which reports that with a case."
                raise CannotRun(f"session {plan.name}: ORT dies in a plain run, so no lane can be set up. {advice}")
            surveyed = survey(self._references, serial, attempts)
            if plan.graph and plan.graph.capture:
                require_replay(self._references, dataclasses.replace(surveyed.plan, name=plan.name))
            self._surveys[serial.folder] = surveyed
        return self._surveys[serial.folder]

    def _expectation(self, variant: Variant, plan: SessionPlan, surveyed: Survey) -> Expectation:
        is_profiled = plan.profiles_from_start or variant.scenario.load is not None
        is_profiled |= any(action.opens_window or action.writes_own_trace for action in variant.actions_on(plan.name))
        if not is_profiled or (surveyed.fault is not None and surveyed.fault.has_failed):
            return Expectation((), altered_names(self._references.model))
        if plan.folder not in self._expectations:
            self._expectations[plan.folder] = expectation_of(self._references, surveyed.plan)
        return self._expectations[plan.folder]


def _stream_plan(plan: SessionPlan, attempts: Sequence[Attempt], seen: Sequence[Observation | None]) -> StreamPlan:
    carry, observations = plan.streams.carry, [each for each in seen if each is not None]
    repeats = (
        plan.traits.is_orts_own
        and len(observations) == len(seen)
        and state_repeats(plan, carry, attempts, observations)
    )
    return StreamPlan(carry, continuing(attempts, carry), bool(carry) and repeats)


def _source(maker: InputMaker) -> str:
    used, found = len(maker.sample_paths), len(maker.found.paths)
    if used < found:
        return f"{used} samples, picked evenly from {found}"
    if used:
        return "one sample" if used == 1 else f"{used} samples"
    if not maker.given(0):
        return "generated"
    return "one given set" if len(maker.given(0)) == len(maker.inputs) else "one given set, with the rest generated"
