"""The `onnxruntime` package."""

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime as ort

from ortstress.errors import CannotRun, Unavailable
from ortstress.model.gpu_errors import GPU_IS_FULL, LIBRARY_HAS_NO_ROOM
from ortstress.model.plan import ProcessPlan, SessionPlan
from ortstress.model.providers import CPU
from ortstress.model.tensors import RAW_BITS, STRING, Array, view_raw_bits
from ortstress.profiling.windows import Session
from ortstress.workers.drivers.base import OrtFailure
from ortstress.workers.provider_profiles import OpenProfile, counting_runs
from ortstress.workers.providers import load_provider

_ENUMS = {
    "execution_mode": ort.ExecutionMode,
    "execution_order": ort.ExecutionOrder,
    "graph_optimization_level": ort.GraphOptimizationLevel,
}
_RECORD_NODES = "session.record_ep_graph_assignment_info"
_FEATURES = {
    "global_thread_pool": "set_global_thread_pool_sizes",
    "log_callback": "set_default_logger_callback",
}


class PythonDriver:
    def __init__(self) -> None:
        self.version: str = ort.__version__
        self.library: str = ort.capi.onnxruntime_pybind11_state.__file__
        self.build_info: str = getattr(ort, "get_build_info", str)()
        self.providers: list[str] = ort.get_available_providers()
        self.features = [feature for feature, name in _FEATURES.items() if hasattr(ort, name)]
        if hasattr(ort.InferenceSession, "run_async"):
            self.features.append("run_async")
        self._process = ProcessPlan()

    def configure(self, process: ProcessPlan) -> None:
        self._process = process
        if process.global_pool:
            ort.set_global_thread_pool_sizes(*process.global_pool)
        ort.set_default_logger_severity(process.log_level)
        if process.log_callback:
            recent: collections.deque[Any] = collections.deque(maxlen=100)
            ort.set_default_logger_callback(lambda *line: recent.append(line), process.log_level)
        if process.shared_allocator:
            memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
            ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))

    def open(self, plan: SessionPlan, prefix: str | None) -> Session:
        options = self._options(plan, prefix)
        profile = OpenProfile(plan) if plan.provider_profiles else None
        given = plan.traits.with_defaults(plan.provider_options) | (profile.options if profile else {})
        arguments: dict[str, Any] = {"providers": [plan.provider], "provider_options": [given]}
        if (device := load_provider(plan.traits, plan.plugin_home)) is not None:
            options.add_provider_for_devices([device], given)
            arguments = {}
        raw = not RAW_BITS.keys().isdisjoint([*plan.input_types.values(), *plan.output_types.values()])
        kind = _RawBitsSession if raw else _Session
        try:
            session = (counting_runs(kind) if profile else kind)(plan.model, options, **arguments)
        except Exception as error:
            if LIBRARY_HAS_NO_ROOM.search(str(error)):
                raise CannotRun(GPU_IS_FULL) from error
            raise
        session.plan = plan
        if profile is not None:
            profile.follow(session)
        if not plan.traits.is_orts_own and session.get_providers()[0] == CPU:
            raise CannotRun(
                f"ORT fell back from {plan.traits.label} to the CPU, as it does when a library is missing. To see "
                f"which, run ldd on the provider's libonnxruntime_providers_*.so in {os.path.dirname(self.library)}."
            )
        return session

    def _options(self, plan: SessionPlan, prefix: str | None) -> Any:
        options = ort.SessionOptions()
        options.logid = plan.name
        for name, value in plan.options.items():
            if not hasattr(options, name) or (name in _ENUMS and not hasattr(_ENUMS[name], value)):
                raise Unavailable(f"ORT {self.version} does not know the session option {name}: {value}")
            setattr(options, name, getattr(_ENUMS[name], value) if name in _ENUMS else value)
        options.enable_profiling = prefix is not None
        options.profile_file_prefix = prefix or ""
        if self._process.global_pool:
            options.use_per_session_threads = False
        if self._process.shared_allocator:
            options.add_session_config_entry("session.use_env_allocators", "1")
        if not plan.traits.is_orts_own and _RECORD_NODES not in plan.config:
            options.add_session_config_entry(_RECORD_NODES, "1")
        for dim, size in plan.fixed_dims.items():
            options.add_free_dimension_override_by_name(dim, size)
        for key, entry in plan.config.items():
            try:
                options.add_session_config_entry(key, entry)
            except RuntimeError as error:
                raise OrtFailure(str(error)) from error
        for library in plan.custom_ops:
            options.register_custom_ops_library(os.fspath(library))
        return options

    def run_options(self) -> Any:
        return ort.RunOptions()

    def bind(self, binding: Any, plan: SessionPlan, feed: Mapping[str, Any]) -> None:
        for name, array in feed.items():
            if plan.input_types[name] in RAW_BITS:
                binding.bind_ortvalue_input(name, _ort_value(array, plan.input_types[name]))
            else:
                binding.bind_cpu_input(name, array)
        for name in plan.output_types:
            binding.bind_output(name)

    def bound_outputs(self, binding: Any, plan: SessionPlan) -> list[Any]:
        # copy_outputs_to_cpu refuses the types that numpy lacks, and crashes on strings.
        if {*RAW_BITS, STRING}.isdisjoint(plan.output_types.values()):
            return list(binding.copy_outputs_to_cpu())
        return _from_ort_values(binding.get_outputs(), plan)

    def set_log_level(self, level: int) -> None:
        ort.set_default_logger_severity(level)

    def reap(self) -> None:
        pass


class _Session(ort.InferenceSession):  # type: ignore[misc]
    plan: SessionPlan

    def _create_inference_session(self, *arguments: Any, **keywords: Any) -> None:
        # Older releases have no other way to stop the constructor from retrying on the CPU.
        self.disable_fallback()
        super()._create_inference_session(*arguments, **keywords)


class _RawBitsSession(_Session):
    """For element types that numpy lacks, which ORT passes only inside OrtValues."""

    def run(self, names: Any, feed: Mapping[str, Any], options: Any = None) -> list[Any]:
        if RAW_BITS.keys().isdisjoint(self.plan.output_types.values()):
            return list(super().run(names, self._typed(feed), options))
        values = {name: _ort_value(array, self.plan.input_types[name]) for name, array in feed.items()}
        return _from_ort_values(self.run_with_ort_values(names, values, options), self.plan)

    def run_async(self, names: Any, feed: dict[str, Any], *arguments: Any) -> None:
        # In the caller's own dict, so that the OrtValues live exactly as long as the caller keeps its inputs.
        feed.update(self._typed(feed))
        super().run_async(names, feed, *arguments)

    def _typed(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        kinds = self.plan.input_types
        return {name: _ort_value(each, kinds[name]) if kinds[name] in RAW_BITS else each for name, each in feed.items()}


def _ort_value(array: Array, kind: int) -> Any:
    if kind not in RAW_BITS:
        return ort.OrtValue.ortvalue_from_numpy(array)
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise Unavailable(f"ORT {ort.__version__} cannot take ONNX element type {kind} from Python: use api: c")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, kind)


def _from_ort_values(values: Sequence[Any], plan: SessionPlan) -> list[Any]:
    return [
        view_raw_bits(value.data_ptr(), value.shape(), kind).copy() if kind in RAW_BITS else value.numpy()
        for value, kind in zip(values, plan.output_types.values(), strict=True)
    ]
