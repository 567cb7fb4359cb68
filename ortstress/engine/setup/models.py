"""Plans a variant's sessions from their models, and makes each ready. What variants share is measured once."""

import contextlib
import dataclasses
import hashlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from ortstress.engine.runner import Runner
from ortstress.engine.setup.asking import Asker
from ortstress.engine.setup.choosing import InputsRefused
from ortstress.engine.setup.providers import (
    blame_provider,
    plugin_home,
    resolved_provider,
    with_fixed_dims,
)
from ortstress.engine.setup.references import ModelRefused, ReferenceMaker
from ortstress.engine.setup.session import ReadySession, SessionSetup
from ortstress.engine.setup.support import require_types
from ortstress.errors import BadInput, suggest
from ortstress.model.plan import (
    LARGE_MODEL_BYTES,
    MANY_NODES,
    SERIAL_OPTIONS,
    GraphPlan,
    ProcessPlan,
    SessionPlan,
    StreamPlan,
)
from ortstress.model.providers import provider_of
from ortstress.model.tensors import NUMPY_TYPES, Value
from ortstress.scenario.builtin import MODELS, build_model
from ortstress.scenario.carry import checked_carry
from ortstress.scenario.inputs.shapes import dim_ranges
from ortstress.scenario.model import inspect_model
from ortstress.scenario.model_info import ModelInfo
from ortstress.scenario.reader import fold
from ortstress.scenario.rules import provider_name
from ortstress.scenario.variant import Variant

# These change neither a serial run's outputs nor the events that it records.
_NOT_IN_REFERENCE = ("enable_profiling", "profile_file_prefix")
_INPUT_ADVICE = (
    "Give real inputs with `samples` or --samples, or say what the model expects in `dims` or `inputs`, as in\n  "
    "--set sessions.{0}.inputs.{1}.file=sample.npy  (or .low and .high, .value, .choices, .shape)"
)


class ModelSetups:
    def __init__(self, runner: Runner, tell: Callable[[str], None]) -> None:
        self._runner = runner
        self._tell = tell
        self._setups: dict[str, SessionSetup] = {}

    def plan(self, variant: Variant, name: str, model: ModelInfo, stored: list[list[Value]] | None) -> SessionPlan:
        return with_fixed_dims(variant, _session_plan(variant, name, model), model, stored)

    def model(self, variant: Variant, name: str) -> ModelInfo:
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

    def make_ready(
        self,
        variant: Variant,
        process: ProcessPlan,
        plan: SessionPlan,
        model: ModelInfo,
        stored: list[list[Value]] | None,
    ) -> ReadySession:
        key = f"sessions.{plan.name}"
        require_types(variant, plan.name, model)
        setup = self._setup_for(process.binaries, plan, model)
        try:
            with contextlib.closing(setup):
                return setup.make_ready(variant, process, plan, stored)
        except BadInput as error:
            blame_provider(variant, plan.name, error)
            raise
        except ModelRefused as error:
            variant.fail(f"{key}.model", f"ORT refuses it, with these options.\n  {error}")
        except InputsRefused as error:
            advice = _INPUT_ADVICE.format(plan.name, next(iter(plan.input_types), "NAME"))
            variant.fail(f"{key}.inputs", f"{error}\n  {advice}")

    def _setup_for(self, binaries: ProcessPlan, plan: SessionPlan, model: ModelInfo) -> SessionSetup:
        options = {key: value for key, value in plan.options.items() if key not in _NOT_IN_REFERENCE}
        serial = dataclasses.replace(
            plan, options=options | SERIAL_OPTIONS, guard="none", ranges=(), streams=StreamPlan()
        )
        essence = [binaries, dataclasses.replace(serial, name=""), model.sha256]
        key = hashlib.sha256(msgspec.json.encode(essence, order="sorted")).hexdigest()
        if key not in self._setups:
            asker = Asker(self._runner, binaries, Path(tempfile.mkdtemp(prefix="setup-", dir=self._runner.scratch)))
            self._setups[key] = SessionSetup(ReferenceMaker(asker, serial, model), self._tell)
        return self._setups[key]


def _session_plan(variant: Variant, name: str, model: ModelInfo) -> SessionPlan:
    """All but its inputs."""
    scenario, session = variant.scenario, variant.scenario.sessions[name]
    for output in session.ignore_outputs:
        if output not in model.output_types:
            problem = f"the model has no output '{output}'. {suggest(output, model.output_types)}"
            variant.fail(f"sessions.{name}.ignore_outputs", problem)
    options = msgspec.to_builtins(session.options)
    has_windows = any(action.profiles for action in variant.actions_on(name))
    if variant.profiling.active and not has_windows and not scenario.load:
        options.setdefault("enable_profiling", True)
    return SessionPlan(
        name=name,
        model=str(model.path),
        folder="",
        input_count=0,
        input_types={each: info.element_type for each, info in model.inputs.items()},
        output_types=model.output_types,
        provider=resolved_provider(variant, name),
        plugin_home=plugin_home(provider_name(session)),
        provider_options=_flags_as_digits(session.provider_options),
        options=options,
        config=_flags_as_digits(session.config),
        # In a load, rotation and `attach` open windows of their own, and must not cause a race.
        guard=session.guard or ("drain" if scenario.load and not has_windows else "none"),
        custom_ops=tuple(str(variant.file(f"sessions.{name}.custom_ops", each)) for each in session.custom_ops),
        uncompared=tuple(sorted({*model.random_outputs, *session.ignore_outputs})),
        unchecked=tuple(sorted(set(session.ignore_outputs))),
        rtol=session.tolerance.rtol,
        atol=session.tolerance.atol,
        large=model.size > LARGE_MODEL_BYTES,
        is_expensive=model.size > LARGE_MODEL_BYTES or model.node_count > MANY_NODES,
        graph=_graph_plan(variant, name, model) if variant.has_lanes_on(name) else None,
        ranges=dim_ranges(session, model),
        streams=StreamPlan(checked_carry(variant, name, model)),
    )


def _flags_as_digits(entries: Mapping[str, str]) -> dict[str, str]:
    """ORT spells its flags "1" and "0"."""
    digits = {"true": "1", "yes": "1", "false": "0", "no": "0"}
    return {key: digits.get(value.lower(), value) for key, value in entries.items()}


def _graph_plan(variant: Variant, name: str, model: ModelInfo) -> GraphPlan:
    session, key = variant.scenario.sessions[name], f"sessions.{name}.model"
    if model.control_flow and session.graph.capture:
        problem = f"a captured graph would freeze the branch that {model.control_flow[0]} takes."
        variant.fail(key, f"{problem} Use a model without If, Loop or Scan, or `run` in place of `replay`.")
    kinds = [info.element_type if info.is_tensor and not info.is_optional else 0 for info in model.inputs.values()]
    if any(kind not in NUMPY_TYPES for kind in [*kinds, *model.output_types.values()]):
        variant.fail(key, "lanes need inputs and outputs that are tensors of a numpy number type.")
    graph = session.graph
    usual = provider_of(provider_name(session)).needs_device_lock
    device_lock = usual if graph.device_lock is None else graph.device_lock
    return GraphPlan(graph.capture, device_lock, graph.racing_captures, graph.shared_session)
