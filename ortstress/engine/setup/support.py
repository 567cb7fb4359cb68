"""Refuses, before anything runs, what ORT's APIs cannot do. Their errors would otherwise look like findings."""

from ortstress.errors import Unavailable
from ortstress.model.plan import Build
from ortstress.model.steps import KIND_OF, Action, RunIoBinding
from ortstress.model.tensors import RAW_BITS, STRING
from ortstress.scenario.model_info import ModelInfo
from ortstress.scenario.variant import Variant

_SINCE = {
    "run_profiling": "1.25",
    "run_async": "1.16",
    "log_callback": "1.32",
    "global_thread_pool": "1.23, or api: c",
}


def require_features(variant: Variant, build: Build) -> None:
    scenario = variant.scenario
    wanted = [action.needed_feature for actor in scenario.actors.values() for action in actor.actions]
    if scenario.global_thread_pool is not None:
        wanted.append("global_thread_pool")
    if scenario.logging.callback:
        wanted.append("log_callback")
    for feature in wanted:
        if feature is not None and feature not in build.features:
            raise Unavailable(f"ORT {build.version} has no {feature.replace('_', ' ')}: that needs {_SINCE[feature]}.")


def require_types(variant: Variant, name: str, model: ModelInfo) -> None:
    if variant.scenario.api == "c":
        return
    for action in variant.actions_on(name):
        if action.runs and (problem := _beyond_python(action, model)):
            step = KIND_OF[type(action)]
            variant.fail(f"sessions.{name}.model", f"ORT's Python API cannot {problem} in `{step}`. Add `api: c`.")


def _beyond_python(action: Action, model: ModelInfo) -> str:
    objects = [name for name, info in model.inputs.items() if info.element_type == STRING or not info.is_tensor]
    raw = [name for name, kind in model.output_types.items() if kind in RAW_BITS]
    if raw and objects:
        return f"take the input '{objects[0]}' and return '{raw[0]}', whose type numpy lacks,"
    if raw and action.is_async:
        return f"return the output '{raw[0]}', whose type numpy lacks,"
    if not isinstance(action, RunIoBinding):
        return ""
    if unbindable := objects + [name for name, info in model.inputs.items() if info.is_optional]:
        return f"bind the input '{unbindable[0]}', which is no plain tensor of numbers,"
    # The binding crashes on an empty one, with no thread involved.
    if model.optional_outputs:
        return f"read the optional output '{model.optional_outputs[0]}'"
    if 0 in model.output_types.values() and (raw or STRING in model.output_types.values()):
        return "read both an output that is no tensor and one that holds strings or a type that numpy lacks"
    return ""
