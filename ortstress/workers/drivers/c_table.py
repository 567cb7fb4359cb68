"""ORT's C function table, through ctypes. Every call releases the GIL."""

import ctypes
import importlib.util
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from ortstress.errors import BadInput, Unavailable
from ortstress.workers.drivers.base import OrtFailure

# Index in OrtApi, and number of arguments. The table only ever grows, and on the 64-bit
# platforms that ORT supports each of these arguments travels in a pointer-sized slot.
_FUNCTIONS = {
    "GetErrorMessage": (2, 1),
    "CreateEnv": (3, 3),
    "CreateSession": (7, 4),
    "Run": (9, 8),
    "CreateSessionOptions": (10, 1),
    "SetSessionExecutionMode": (13, 2),
    "EnableProfiling": (14, 2),
    "DisableMemPattern": (17, 1),
    "DisableCpuMemArena": (19, 1),
    "SetSessionLogId": (20, 2),
    "SetSessionLogVerbosityLevel": (21, 2),
    "SetSessionLogSeverityLevel": (22, 2),
    "SetSessionGraphOptimizationLevel": (23, 2),
    "SetIntraOpNumThreads": (24, 2),
    "SetInterOpNumThreads": (25, 2),
    "CreateRunOptions": (39, 1),
    "RunOptionsSetRunLogSeverityLevel": (41, 2),
    "RunOptionsSetRunTag": (42, 2),
    "RunOptionsSetTerminate": (46, 1),
    "CreateTensorAsOrtValue": (48, 5),
    "CreateTensorWithDataAsOrtValue": (49, 7),
    "GetTensorMutableData": (51, 2),
    "FillStringTensor": (52, 3),
    "GetStringTensorDataLength": (53, 2),
    "GetStringTensorContent": (54, 5),
    "GetTensorElementType": (60, 2),
    "GetDimensionsCount": (61, 2),
    "GetDimensions": (62, 3),
    "GetTensorTypeAndShape": (65, 2),
    "GetValueType": (67, 2),
    "CreateCpuMemoryInfo": (69, 3),
    "AllocatorFree": (76, 2),
    "GetAllocatorWithDefaultOptions": (78, 1),
    "GetValue": (80, 4),
    "GetValueCount": (81, 2),
    "CreateValue": (82, 4),
    "ReleaseStatus": (93, 1),
    "ReleaseSession": (95, 1),
    "ReleaseValue": (96, 1),
    "ReleaseRunOptions": (97, 1),
    "ReleaseTensorTypeAndShapeInfo": (99, 1),
    "ReleaseSessionOptions": (100, 1),
    "SessionEndProfiling": (110, 3),
    "CreateEnvWithGlobalThreadPools": (119, 4),
    "DisablePerSessionThreads": (120, 1),
    "CreateThreadingOptions": (121, 1),
    "AddSessionConfigEntry": (130, 3),
    "RunWithBinding": (133, 3),
    "CreateIoBinding": (134, 2),
    "ReleaseIoBinding": (135, 1),
    "BindInput": (136, 3),
    "BindOutputToDevice": (138, 3),
    "GetBoundOutputValues": (140, 4),
    "CreateAndRegisterAllocator": (144, 3),
    "SessionGetProfilingStartTimeNs": (146, 2),
    "SetGlobalIntraOpNumThreads": (147, 2),
    "SetGlobalInterOpNumThreads": (148, 2),
    "AddRunConfigEntry": (165, 3),
    "HasValue": (192, 2),
    "UpdateEnvWithCustomLogLevel": (226, 2),
    "RegisterCustomOpsLibrary_V2": (228, 2),
    "GetBuildInfoString": (254, 0),
    "RunAsync": (260, 10),
    "SetDeterministicCompute": (273, 2),
    "RunOptionsEnableProfiling": (415, 2),
    "RunOptionsDisableProfiling": (416, 1),
}
_SINCE_MINOR = {
    "SetDeterministicCompute": 17,
    "RunOptionsEnableProfiling": 25,
    "RunOptionsDisableProfiling": 25,
}
_OLDEST_MINOR = 16


def wheel_library() -> str:
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        raise ImportError("No module named 'onnxruntime'")
    capi = Path(spec.origin).parent / "capi"
    found = [*capi.glob("libonnxruntime.so*"), *capi.glob("libonnxruntime.*dylib")]
    if not found:
        raise Unavailable("this ORT wheel has no libonnxruntime: api: c needs ORT 1.19 or later, or `library:`")
    return str(found[0])


class Table:
    def __init__(self, library: str) -> None:
        try:
            get_base = ctypes.CDLL(library).OrtGetApiBase
        except (OSError, AttributeError) as error:
            raise BadInput(f"{library} is not a libonnxruntime that loads here: {error}") from error
        get_base.restype = POINTER(c_void_p)
        base = get_base()
        self.version: str = CFUNCTYPE(c_char_p)(base[1])().decode()
        minor = int(self.version.split(".")[1])
        if minor < _OLDEST_MINOR:
            raise Unavailable(f"{library} is ORT {self.version}; api: c needs 1.{_OLDEST_MINOR} or later")
        table = CFUNCTYPE(POINTER(c_void_p), c_uint32)(base[0])(minor)
        self.raw: dict[str, Callable[..., Any]] = {
            name: CFUNCTYPE(c_void_p, *[c_void_p] * count)(table[index])
            for name, (index, count) in _FUNCTIONS.items()
            if minor >= _SINCE_MINOR.get(name, 0)
        }

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.raw[name](*arguments):
            raise OrtFailure(self.take_message(status))

    def get(self, name: str, *arguments: Any) -> int:
        """For functions whose last argument receives the result."""
        result = c_void_p()
        self.call(name, *arguments, ctypes.byref(result))
        return result.value or 0

    def take_message(self, status: int) -> str:
        message = ctypes.string_at(self.raw["GetErrorMessage"](status)).decode(errors="replace")
        self.raw["ReleaseStatus"](status)
        return message


class Handle:
    """Owns one ORT object, and releases it with the last reference."""

    def __init__(self, table: Table, kind: str, pointer: int, needs: object = None) -> None:
        self._as_parameter_ = c_void_p(pointer)
        self.pointer = pointer
        self._release = table.raw[f"Release{kind}"]
        self._needs = needs

    def __del__(self) -> None:
        self._release(self.pointer)
