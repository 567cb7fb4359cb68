"""What a lane needs from a device: a stream, fixed buffers, and copies to and from them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from ortstress.errors import Unavailable
from ortstress.model.plan import SessionPlan
from ortstress.model.providers import CUDA
from ortstress.model.tensors import Array
from ortstress.profiling.windows import Session
from ortstress.workers.graphs.availability import require_cuda


class Device(Protocol):
    def provider_options(self, capture: bool) -> dict[str, str]: ...

    def allocate(self, session: Session, like: Array) -> Any: ...

    def bind(self, binding: Any, name: str, buffer: Any, is_input: bool) -> None: ...

    def write(self, buffer: Any, array: Array) -> None:
        """Copy in place: the buffer's address is part of the captured graph."""

    def read(self, binding: Any, buffers: list[Any]) -> list[Array]: ...


class DeviceError(Exception):
    """The device refused a copy or a wait. On CUDA that is often how an earlier launch's fault comes to light."""


class _CudaBuffer(NamedTuple):
    # Never empty: CuPy gives an empty array the address 0, which ORT refuses to bind.
    memory: Any
    like: Array


class CudaStream:
    def __init__(self, ort: Any, device_id: int) -> None:
        require_cuda(ort)
        try:
            import cupy
        except ImportError as error:
            raise Unavailable(f"CuPy does not import ({error}). Install the extra cuda12 or cuda13.") from error
        self._cupy = cupy
        self._id = device_id
        with self._on_device():
            self._stream = cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with self._cupy.cuda.Device(self._id):
                yield
        except (RuntimeError, MemoryError) as error:  # CuPy's errors from CUDA derive from these
            raise DeviceError(str(error)) from error

    def provider_options(self, capture: bool) -> dict[str, str]:
        return {"enable_cuda_graph": str(int(capture)), "user_compute_stream": str(self._stream.ptr)}

    def allocate(self, session: Session, like: Array) -> _CudaBuffer:
        with self._on_device(), self._stream:
            return _CudaBuffer(self._cupy.empty(like.shape if like.size else (1,), like.dtype), like)

    def bind(self, binding: Any, name: str, buffer: _CudaBuffer, is_input: bool) -> None:
        bind = binding.bind_input if is_input else binding.bind_output
        bind(name, "cuda", self._id, buffer.like.dtype.type, list(buffer.like.shape), buffer.memory.data.ptr)

    def write(self, buffer: _CudaBuffer, array: Array) -> None:
        if array.size:
            with self._on_device():
                buffer.memory.set(array, stream=self._stream)

    def read(self, binding: Any, buffers: list[_CudaBuffer]) -> list[Array]:
        with self._on_device():
            arrays = [memory.get(stream=self._stream) if like.size else like for memory, like in buffers]
            self._stream.synchronize()
        return arrays


@functools.cache
def _stream_of_lane(ort: Any, device_id: int, lane: str) -> CudaStream:
    """It lasts as long as the process. ORT uses a stream to the end of its session, and holds no reference to it."""
    return CudaStream(ort, device_id)


class WebGpuQueue:
    def __init__(self, ort: Any) -> None:
        self._ort = ort

    def provider_options(self, capture: bool) -> dict[str, str]:
        return {"enableGraphCapture": str(int(capture))}

    def allocate(self, session: Session, like: Array) -> Any:
        return session.create_ortvalue_from_shape_and_type(list(like.shape), like.dtype.type, "webgpu")

    def bind(self, binding: Any, name: str, buffer: Any, is_input: bool) -> None:
        (binding.bind_ortvalue_input if is_input else binding.bind_ortvalue_output)(name, buffer)

    def write(self, buffer: Any, array: Array) -> None:
        self._ort.copy_tensors([self._ort.OrtValue.ortvalue_from_numpy(array)], [buffer])

    def read(self, binding: Any, buffers: list[Any]) -> list[Array]:
        return list(binding.copy_outputs_to_cpu())


def device_for(plan: SessionPlan) -> Device:
    import onnxruntime as ort

    if plan.provider == CUDA:
        return _stream_of_lane(ort, int(plan.provider_options.get("device_id", 0)), plan.name)
    return WebGpuQueue(ort)
