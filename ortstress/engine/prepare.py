"""Set-up: reads models, makes inputs, and measures references, once for all variants that share them."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping

import msgspec

from ortstress.checks.evidence import Expectation, Shape
from ortstress.checks.shapes import REPLAY, recorded_runs
from ortstress.data.plan import LOG_LEVELS, WEBGPU, Baseline, Build, GraphPlan, Plan, ProcessPlan, SessionPlan
from ortstress.data.tensors import NUMPY_TYPES, Array, save_arrays
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.errors import BadInput, CannotRun, suggest
from ortstress.profiling.trace import Trace
from ortstress.scenario.builtin import MODELS, build_model
from ortstress.scenario.inputs import dim_ranges, generate_inputs
from ortstress.scenario.model import ModelInfo, inspect_model
from ortstress.scenario.program import expand_actors, lanes_of
from ortstress.scenario.reader import fold
from ortstress.scenario.rules import provider_name
from ortstress.scenario.variant import Variant

_LARGE_MODEL_BYTES = 2 << 20
# These change neither a serial run's outputs nor the events that it records.
_NOT_IN_REFERENCE = (
    "enable_profiling",
    "profile_file_prefix",
    "intra_op_num_threads",
    "inter_op_num_threads",
)
_INPUT_ADVICE = (
    "Say what the model expects in the scenario's `dims` or `inputs`, or with --set, as in\n  "
    "--set sessions.{0}.inputs.{1}.file=sample.npy  (or .low and .high, .value, .shape)"
)
_SINCE = {
    "run_profiling": "1.25",
    "run_async": "1.16",
    "log_callback": "1.32",
    "global_thread_pool": "1.23, or api: c",
}
StoredInputs = Mapping[str, list[list[Array]]]


@dataclasses.dataclass
class _Measured:
    baseline: Baseline
    expectation: Expectation
    profiled: bool


class Preparer:
    def __init__(self, runner: Runner, tell: Callable[[str], None]) -> None:
        self._runner = runner
        self._tell = tell
        self._measured: dict[str, _Measured] = {}

    def prepare(self, variant: Variant, stored: StoredInputs | None = None) -> Subject:
        scenario = variant.scenario
        models = {name: self._model(variant, name) for name in scenario.sessions}
        plans = {name: self._session_plan(variant, name, models[name], (stored or {}).get(name)) for name in models}
        pool = scenario.global_thread_pool
        process = ProcessPlan(
            api=scenario.api,
            library=scenario.library and str(variant.file("library", scenario.library)),
            global_pool=(pool.intra, pool.inter) if pool else None,
            shared_allocator=scenario.shared_allocator,
            log_level=LOG_LEVELS.index(scenario.logging.level),
            log_callback=scenario.logging.callback,
            custom_ops=tuple(dict.fromkeys(library for plan in plans.values() for library in plan.custom_ops)),
        )
        build = self._runner.build_of(process)
        _require_features(variant, build)
        sessions, expectations = {}, {}
        measured = {name: self._measure(variant, process, plans[name], models[name]) for name in plans}
        for name, plan in plans.items():
            if plan.graph and (plan.graph.shared_session or plan.graph.racing_captures):
                self._tell(f"{name}: racing captures and a shared graph session are outside ORT's promises.")
            uncompared = tuple(sorted({*plan.uncompared, *measured[name].baseline.unsteady_outputs}))
            for lane in lanes_of(variant, name).values() or [name]:
                sessions[lane] = dataclasses.replace(plan, name=lane, uncompared=uncompared)
                expectations[lane] = measured[name].expectation
        baselines = [each.baseline for each in measured.values()]
        return Subject(
            variant=variant,
            plan=Plan(process, sessions, max(baseline.run_seconds for baseline in baselines)),
            build=build,
            threads=expand_actors(variant),
            models=models,
            input_folders={name: plan.folder for name, plan in plans.items()},
            expectations=expectations,
            creation_seconds=max(baseline.creation_seconds for baseline in baselines),
        )

    def _model(self, variant: Variant, name: str) -> ModelInfo:
        written, key = variant.scenario.sessions[name].model, f"sessions.{name}.model"
        if written.lower().startswith("builtin:"):
            builtin = fold(written.partition(":")[2])
            if builtin not in MODELS:
                variant.fail(key, f"no built-in model '{builtin}'. {suggest(builtin, MODELS)}")
            path = self._runner.scratch / f"{builtin}.onnx"
            if not path.exists():
                path.write_bytes(build_model(builtin).SerializeToString())
        else:
            path = variant.file(key, written)
        try:
            return inspect_model(path)
        except BadInput as error:
            variant.fail(key, str(error))

    def _session_plan(
        self, variant: Variant, name: str, model: ModelInfo, inputs: list[list[Array]] | None
    ) -> SessionPlan:
        scenario, session = variant.scenario, variant.scenario.sessions[name]
        inputs = inputs or generate_inputs(variant, name, model)
        options = msgspec.to_builtins(session.options)
        has_windows = any(action.profiles for action in variant.actions_on(name))
        if variant.profiling.active and not has_windows and not scenario.load:
            options.setdefault("enable_profiling", True)
        plan = SessionPlan(
            name=name,
            model=str(model.path),
            folder="",
            input_count=len(inputs),
            input_types={each: info.element_type for each, info in model.inputs.items()},
            output_types=model.output_types,
            provider=provider_name(session),
            provider_options=_flags_as_digits(session.provider_options),
            options=options,
            config=_flags_as_digits(session.config),
            # In a load, rotation and `attach` open windows of their own, and must not cause a race.
            guard=session.guard or ("drain" if scenario.load and not has_windows else "none"),
            custom_ops=tuple(str(variant.file(f"sessions.{name}.custom_ops", each)) for each in session.custom_ops),
            uncompared=model.random_outputs,
            rtol=session.tolerance.rtol,
            atol=session.tolerance.atol,
            large=model.size > _LARGE_MODEL_BYTES,
            graph=_graph_plan(variant, name, model) if variant.has_lanes_on(name) else None,
            ranges=dim_ranges(variant, name, model),
        )
        return dataclasses.replace(plan, folder=self._store(scenario.api, scenario.library, plan, inputs))

    def _store(self, api: str, library: str | None, plan: SessionPlan, inputs: list[list[Array]]) -> str:
        options = {key: value for key, value in plan.options.items() if key not in _NOT_IN_REFERENCE}
        essential = dataclasses.replace(plan, name="", guard="", options=options)
        digest = hashlib.sha256(msgspec.json.encode([api, library, essential]))
        for array in (array for arrays in inputs for array in arrays):
            digest.update(repr(array.shape).encode() + array.tobytes())
        folder = self._runner.scratch / f"inputs-{digest.hexdigest()[:16]}"
        if not folder.exists():
            folder.mkdir()
            for number, arrays in enumerate(inputs):
                save_arrays(folder / f"inputs-{number}.npz", arrays)
        return str(folder)

    def _measure(self, variant: Variant, process: ProcessPlan, plan: SessionPlan, model: ModelInfo) -> _Measured:
        profiled = plan.profiles_from_start or variant.scenario.load is not None
        profiled |= any(action.opens_window or action.writes_own_trace for action in variant.actions_on(plan.name))
        known = self._measured.get(plan.folder)
        if known is not None and known.profiled >= profiled:
            return known
        try:
            baseline, traces = self._runner.baseline(process.binaries, plan, profiled)
        except BadInput as error:
            part, _, problem = str(error).partition(": ")
            advice = _INPUT_ADVICE.format(plan.name, next(iter(plan.input_types), "NAME")) if part == "inputs" else ""
            variant.fail(f"sessions.{plan.name}.{part}", f"{problem}\n  {advice}".rstrip())
        if baseline.replay_trace:
            _require_replay(plan, traces[baseline.replay_trace])
        if uncompared := sorted({*plan.uncompared, *baseline.unsteady_outputs}):
            self._tell(f"{plan.name}: not compared, since they differ between serial runs: {', '.join(uncompared)}")
        expectation = _expectation(
            model, plan.input_count, [traces[path] for path in baseline.traces if path in traces]
        )
        self._measured[plan.folder] = _Measured(baseline, expectation, profiled)
        return self._measured[plan.folder]


def _flags_as_digits(entries: Mapping[str, str]) -> dict[str, str]:
    """ORT spells its flags "1" and "0"."""
    digits = {"true": "1", "yes": "1", "false": "0", "no": "0"}
    return {key: digits.get(value.lower(), value) for key, value in entries.items()}


def _graph_plan(variant: Variant, name: str, model: ModelInfo) -> GraphPlan:
    session, key = variant.scenario.sessions[name], f"sessions.{name}.model"
    if model.control_flow and session.graph.capture:
        problem = f"a captured graph would freeze the branch that {model.control_flow[0]} takes."
        variant.fail(key, f"{problem} Use a model without If, Loop or Scan, or `run` in place of `replay`.")
    kinds = [*(info.element_type for info in model.inputs.values()), *model.output_types.values()]
    if any(kind not in NUMPY_TYPES for kind in kinds):
        variant.fail(key, "lanes need inputs and outputs that are tensors of a numpy number type.")
    graph = session.graph
    device_lock = provider_name(session) == WEBGPU if graph.device_lock is None else graph.device_lock
    return GraphPlan(graph.capture, device_lock, graph.racing_captures, graph.shared_session)


def _require_replay(plan: SessionPlan, trace: Trace) -> None:
    """A replay records a model_run and no node. A trace that cannot be read proves nothing."""
    launches = [run.shape for run in recorded_runs(trace)][-plan.input_count :]
    if launches != [REPLAY] * plan.input_count:
        reason = trace.problem or "it shows nodes running after the capture"
        raise CannotRun(f"session {plan.name}: the trace does not prove that {plan.provider} replays: {reason}.")


def _require_features(variant: Variant, build: Build) -> None:
    scenario = variant.scenario
    wanted = [action.needed_feature for actor in scenario.actors.values() for action in actor.actions]
    if scenario.global_thread_pool is not None:
        wanted.append("global_thread_pool")
    if scenario.logging.callback:
        wanted.append("log_callback")
    for feature in wanted:
        if feature is not None and feature not in build.features:
            raise CannotRun(f"ORT {build.version} has no {feature.replace('_', ' ')}: that needs {_SINCE[feature]}.")


def _expectation(model: ModelInfo, inputs: int, traces: list[Trace]) -> Expectation:
    views = [[run.shape for run in recorded_runs(trace)] for trace in traces]
    shapes: list[Shape | None] = []
    # A random branch may agree with itself twice, so the model's structure has the last word.
    if views and all(len(view) == inputs for view in views) and not (model.random_outputs and model.control_flow):
        shapes = [first if first == second else None for first, second in zip(*views, strict=True)]
    altered = {}
    for name in filter(lambda name: "\\" in name, model.node_names):
        try:
            unescaped = json.loads(f'"{name}"')
        except ValueError:
            continue  # this one breaks the whole file
        if unescaped not in model.node_names:
            altered[unescaped] = name
    return Expectation(shapes, altered)
