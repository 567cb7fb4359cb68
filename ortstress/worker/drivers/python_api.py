"""The `onnxruntime` package."""

import collections
import functools
import os
from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from ortstress.data.plan import CPU, CUDA, WEBGPU, ProcessPlan, SessionPlan
from ortstress.data.tensors import RAW_BITS, view_raw_bits
from ortstress.errors import CannotRun
from ortstress.profiling.windows import Session
from ortstress.worker.graphs.availability import require_cuda, webgpu_device

_ENUMS = {
    "execution_mode": ort.ExecutionMode,
    "execution_order": ort.ExecutionOrder,
    "graph_optimization_level": ort.GraphOptimizationLevel,
}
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
        arguments: dict[str, Any] = {
            "providers": [plan.provider],
            "provider_options": [plan.provider_options],
        }
        if plan.provider == CUDA:
            require_cuda(ort)
        elif plan.provider == WEBGPU and WEBGPU not in self.providers:
            options.add_provider_for_devices([webgpu_device(ort)], plan.provider_options)
            arguments = {}
        elif plan.provider not in self.providers:
            raise CannotRun(f"this ORT build has no {plan.provider}. It has: {', '.join(self.providers)}.")
        raw = not RAW_BITS.keys().isdisjoint([*plan.input_types.values(), *plan.output_types.values()])
        session = (_RawBitsSession if raw else _Session)(plan.model, options, **arguments)
        session.plan = plan
        if plan.provider != CPU and session.get_providers()[0] != plan.provider:
            raise CannotRun(f"ORT fell back from {plan.provider} to the CPU. `ortstress doctor` says why.")
        return session

    def _options(self, plan: SessionPlan, prefix: str | None) -> Any:
        options = ort.SessionOptions()
        options.logid = plan.name
        for name, value in plan.options.items():
            if not hasattr(options, name) or (name in _ENUMS and not hasattr(_ENUMS[name], value)):
                raise CannotRun(f"ORT {self.version} does not know the session option {name}: {value}")
            setattr(options, name, getattr(_ENUMS[name], value) if name in _ENUMS else value)
        options.enable_profiling = prefix is not None
        options.profile_file_prefix = prefix or ""
        if self._process.global_pool:
            options.use_per_session_threads = False
        if self._process.shared_allocator:
            options.add_session_config_entry("session.use_env_allocators", "1")
        for key, entry in plan.config.items():
            options.add_session_config_entry(key, entry)
        for library in plan.custom_ops:
            options.register_custom_ops_library(os.fspath(library))
        return options

    def run_options(self) -> Any:
        return ort.RunOptions()

    def bind(self, binding: Any, plan: SessionPlan, feed: Mapping[str, Any]) -> None:
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name in plan.output_types:
            binding.bind_output(name)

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
        values = {name: self._wrap(self.plan.input_types[name])(array) for name, array in feed.items()}
        results = self.run_with_ort_values(names, values, options)
        return [
            view_raw_bits(value.data_ptr(), value.shape(), kind).copy() if kind in RAW_BITS else value.numpy()
            for value, kind in zip(results, self.plan.output_types.values(), strict=True)
        ]

    @staticmethod
    def _wrap(kind: int) -> Any:
        if kind not in RAW_BITS:
            return ort.OrtValue.ortvalue_from_numpy
        typed = getattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type", None)
        if typed is None:
            raise CannotRun(f"ORT {ort.__version__} cannot take ONNX element type {kind} from Python: use api: c")
        return functools.partial(typed, onnx_element_type=kind)
