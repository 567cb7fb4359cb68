"""libonnxruntime, free of the GIL."""

import contextlib
import ctypes
import glob
import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from ctypes import CFUNCTYPE, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ortstress.errors import Unavailable
from ortstress.model.plan import ProcessPlan, SessionPlan
from ortstress.model.providers import CPU
from ortstress.profiling.windows import await_exit_from_python
from ortstress.workers.drivers.base import OrtFailure
from ortstress.workers.drivers.c_table import Handle, Table, wheel_library
from ortstress.workers.drivers.c_values import Values

_SETTERS = {
    "execution_mode": "SetSessionExecutionMode",
    "graph_optimization_level": "SetSessionGraphOptimizationLevel",
    "inter_op_num_threads": "SetInterOpNumThreads",
    "intra_op_num_threads": "SetIntraOpNumThreads",
    "log_severity_level": "SetSessionLogSeverityLevel",
    "log_verbosity_level": "SetSessionLogVerbosityLevel",
    "logid": "SetSessionLogId",
    "use_deterministic_compute": "SetDeterministicCompute",
}
_DISABLERS = {"enable_cpu_mem_arena": "DisableCpuMemArena", "enable_mem_pattern": "DisableMemPattern"}
_ENUMS = {
    "ORT_SEQUENTIAL": 0,
    "ORT_PARALLEL": 1,
    "ORT_DISABLE_ALL": 0,
    "ORT_ENABLE_BASIC": 1,
    "ORT_ENABLE_EXTENDED": 2,
    "ORT_ENABLE_LAYOUT": 3,
    "ORT_ENABLE_ALL": 99,
}
Callback = Callable[[Any, Any, str], None]
Merge = Callable[[Path, int, bool], None]


class CDriver:
    def __init__(self, library: str | None) -> None:
        self.library = library or wheel_library()
        self.table = Table(self.library)
        self.version = self.table.version
        self.build_info = ctypes.string_at(self.table.raw["GetBuildInfoString"]()).decode()
        self.providers = [CPU]
        self.features = ["global_thread_pool", "run_async"]
        if "RunOptionsEnableProfiling" in self.table.raw:
            self.features.append("run_profiling")
        self.on_async_done = CFUNCTYPE(None, c_void_p, c_void_p, c_size_t, c_void_p)(self._finish_async)
        self._tickets = itertools.count(1)
        self._in_flight: dict[int, tuple[Callable[[str], None], object]] = {}
        # By the pool thread that ran each callback.
        self._finished: list[tuple[int, object]] = []

    def configure(self, process: ProcessPlan) -> None:
        table, self._process = self.table, process
        if process.global_pool:
            pools = table.get("CreateThreadingOptions")
            table.call("SetGlobalIntraOpNumThreads", pools, process.global_pool[0])
            table.call("SetGlobalInterOpNumThreads", pools, process.global_pool[1])
            self._env = table.get("CreateEnvWithGlobalThreadPools", process.log_level, b"Default", pools)
        else:
            self._env = table.get("CreateEnv", process.log_level, b"Default")
        self.values = Values(table)
        if process.shared_allocator:
            table.call("CreateAndRegisterAllocator", self._env, self.values.cpu, None)

    def open(self, plan: SessionPlan, prefix: str | None) -> "CSession":
        table = self.table
        options = Handle(table, "SessionOptions", table.get("CreateSessionOptions"))
        for name, value in {"logid": plan.name, **plan.options}.items():
            if name in _DISABLERS:
                if not value:
                    table.call(_DISABLERS[name], options)
            elif _SETTERS.get(name) in table.raw:
                argument = str(value).encode() if name == "logid" else int(_ENUMS.get(value, value))
                table.call(_SETTERS[name], options, argument)
            elif name not in ("enable_profiling", "profile_file_prefix"):
                raise Unavailable(f"the C API of ORT {self.version} cannot set {name}: leave it out")
        if prefix is not None:
            table.call("EnableProfiling", options, os.fsencode(prefix))
        if self._process.global_pool:
            table.call("DisablePerSessionThreads", options)
        shared = {"session.use_env_allocators": "1"} if self._process.shared_allocator else {}
        for key, entry in (shared | plan.config).items():
            table.call("AddSessionConfigEntry", options, key.encode(), entry.encode())
        for library in plan.custom_ops:
            table.call("RegisterCustomOpsLibrary_V2", options, os.fsencode(library))
        pointer = table.get("CreateSession", self._env, os.fsencode(plan.model), options)
        return CSession(self, plan, Handle(table, "Session", pointer))

    def run_options(self) -> "CRunOptions":
        return CRunOptions(self.table)

    def bind(self, binding: Any, plan: SessionPlan, feed: Mapping[str, Any]) -> None:
        for name, array in feed.items():
            value = self.values.wrap(array, plan.input_types[name])
            self.table.call("BindInput", binding, name.encode(), value)
            binding.inputs[name] = value
        for name in plan.output_types:
            self.table.call("BindOutputToDevice", binding, name.encode(), self.values.cpu)

    def bound_outputs(self, binding: "CBinding", plan: SessionPlan) -> list[Any]:
        return binding.outputs()

    def set_log_level(self, level: int) -> None:
        self.table.call("UpdateEnvWithCustomLogLevel", self._env, level)

    def start_async(self, arguments: tuple[Any, ...], finish: Callable[[str], None], needs: object) -> None:
        ticket = next(self._tickets)
        self._in_flight[ticket] = (finish, (arguments, needs))
        try:
            self.table.call("RunAsync", *arguments, ctypes.cast(self.on_async_done, c_void_p), ticket)
        except OrtFailure:
            del self._in_flight[ticket]
            raise

    def _finish_async(self, ticket: int, outputs: int, count: int, status: int | None) -> None:
        finish, needs = self._in_flight.pop(ticket)
        # Not released here: a session must not be destroyed on one of its own pool threads.
        self._finished.append((threading.get_ident(), needs))
        finish(self.table.take_message(status) if status else "")

    def reap(self) -> None:
        """A callback that has told of its result may not have returned yet, and would hold the last reference."""
        with contextlib.suppress(IndexError):
            while True:
                thread, _needs = self._finished.pop()
                await_exit_from_python({thread})


class CRunOptions(Handle):
    def __init__(self, table: Table) -> None:
        super().__init__(table, "RunOptions", table.get("CreateRunOptions"))
        self._table = table

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "logid":
            self._table.call("RunOptionsSetRunTag", self, value.encode())
        elif name == "log_severity_level":
            self._table.call("RunOptionsSetRunLogSeverityLevel", self, value)
        elif name == "terminate":
            self._table.call("RunOptionsSetTerminate", self)
        else:
            super().__setattr__(name, value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._table.call("AddRunConfigEntry", self, key.encode(), value.encode())

    def profile(self, prefix: str | None) -> None:
        if prefix is None:
            self._table.call("RunOptionsDisableProfiling", self)
        else:
            self._table.call("RunOptionsEnableProfiling", self, os.fsencode(prefix))


class CBinding(Handle):
    def __init__(self, driver: CDriver, session: Handle) -> None:
        super().__init__(driver.table, "IoBinding", driver.table.get("CreateIoBinding", session), needs=session)
        self._driver = driver
        self.inputs: dict[str, Handle] = {}

    def outputs(self) -> list[Any]:
        table, values, array = self._driver.table, self._driver.values, c_void_p()
        count = table.get("GetBoundOutputValues", self, values.allocator, ctypes.byref(array))
        pointers = list((c_void_p * count).from_address(array.value or 0))
        table.call("AllocatorFree", values.allocator, array)
        return [values.unwrap(pointer) for pointer in pointers]


class CSession:
    def __init__(self, driver: CDriver, plan: SessionPlan, handle: Handle) -> None:
        self._driver = driver
        self._plan = plan
        self._handle = handle
        self._output_names = (c_char_p * len(plan.output_types))(*(name.encode() for name in plan.output_types))
        self.profiles_runs = "run_profiling" in driver.features

    def _arguments(self, feed: Mapping[str, Any], options: Any) -> tuple[tuple[Any, ...], list[Handle]]:
        values = [self._driver.values.wrap(array, self._plan.input_types[name]) for name, array in feed.items()]
        names = (c_char_p * len(feed))(*(name.encode() for name in feed))
        inputs = (c_void_p * len(feed))(*(value.pointer for value in values))
        count = len(self._output_names)
        outputs = (c_void_p * count)()
        return (self._handle, options, names, inputs, len(feed), self._output_names, count, outputs), values

    def run(self, names: None, feed: Mapping[str, Any], options: Any = None) -> list[Any]:
        arguments, _inputs = self._arguments(feed, options)
        self._driver.table.call("Run", *arguments)
        return [self._driver.values.unwrap(pointer) for pointer in arguments[-1]]

    def run_async(
        self, names: None, feed: Mapping[str, Any], callback: Callback, data: Any, options: Any = None
    ) -> None:
        arguments, inputs = self._arguments(feed, options)
        outputs, unwrap = arguments[-1], self._driver.values.unwrap

        def finish(error: str) -> None:
            callback([] if error else [unwrap(pointer) for pointer in outputs], data, error)

        self._driver.start_async(arguments, finish, inputs)

    def io_binding(self) -> CBinding:
        return CBinding(self._driver, self._handle)

    def run_with_iobinding(self, binding: CBinding, options: Any = None) -> None:
        self._driver.table.call("RunWithBinding", self._handle, options, binding)

    def end_profiling(self) -> str:
        table, allocator = self._driver.table, self._driver.values.allocator
        text = table.get("SessionEndProfiling", self._handle, allocator)
        path = os.fsdecode(ctypes.string_at(text))
        table.call("AllocatorFree", allocator, text)
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._driver.table.get("SessionGetProfilingStartTimeNs", self._handle)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def profiling_run(self, prefix: str, merge: Merge) -> "_ProfiledRun":
        return _ProfiledRun(self, prefix, merge)


class _ProfiledRun:
    """The session as seen by one run that a run-level window records."""

    def __init__(self, session: CSession, prefix: str, merge: Merge) -> None:
        self.underlying = session
        self.io_binding = session.io_binding
        self._prefix = prefix
        self._merge = merge

    def _begin(self, options: Any, is_queued: bool = False) -> tuple[Any, Callable[[], None]]:
        options = options or self.underlying._driver.run_options()
        options.profile(self._prefix)
        prefix, merge, began = self._prefix, self._merge, time.time_ns()

        def collect() -> None:
            # A run that waits in the pool's queue may begin long after its call, but ends right at its callback.
            known_time = time.time_ns() if is_queued else began
            options.profile(None)
            for part in glob.glob(f"{glob.escape(prefix)}_*.json"):
                merge(Path(part), known_time, is_queued)

        return options, collect

    def run(self, names: None, feed: Mapping[str, Any], options: Any = None) -> list[Any]:
        options, collect = self._begin(options)
        try:
            return self.underlying.run(names, feed, options)
        finally:
            collect()

    def run_with_iobinding(self, binding: CBinding, options: Any = None) -> None:
        options, collect = self._begin(options)
        try:
            self.underlying.run_with_iobinding(binding, options)
        finally:
            collect()

    def run_async(
        self, names: None, feed: Mapping[str, Any], callback: Callback, data: Any, options: Any = None
    ) -> None:
        options, collect = self._begin(options, is_queued=True)

        def finish(outputs: Any, own_data: Any, error: str) -> None:
            collect()
            callback(outputs, own_data, error)

        self.underlying.run_async(names, feed, finish, data, options)
