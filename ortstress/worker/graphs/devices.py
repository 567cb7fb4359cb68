"""What a lane needs from a device: a stream, fixed buffers, and copies to and from them."""

from typing import Any, Protocol

from ortstress.data.plan import CUDA, SessionPlan
from ortstress.data.tensors import Array
from ortstress.errors import CannotRun
from ortstress.profiling.windows import Session
from ortstress.worker.graphs.availability import require_cuda


class Device(Protocol):
    def provider_options(self, capture: bool) -> dict[str, str]: ...

    def allocate(self, session: Session, like: Array) -> Any: ...

    def bind(self, binding: Any, name: str, buffer: Any, is_input: bool) -> None: ...

    def write(self, buffer: Any, array: Array) -> None:
        """Copy in place: the buffer's address is part of the captured graph."""

    def read(self, binding: Any, buffers: list[Any]) -> list[Array]: ...


class CudaStream:
    def __init__(self, ort: Any, device_id: int) -> None:
        require_cuda(ort)
        try:
            import cupy
        except ImportError as error:
            raise CannotRun(f"CuPy does not import ({error}). Install the extra cuda12 or cuda13.") from error
        self._cupy = cupy
        self._id = device_id
        self._device = cupy.cuda.Device(device_id)
        with self._device:
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def provider_options(self, capture: bool) -> dict[str, str]:
        return {"enable_cuda_graph": str(int(capture)), "user_compute_stream": str(self._stream.ptr)}

    def allocate(self, session: Session, like: Array) -> Any:
        with self._device, self._stream:
            return self._cupy.empty(like.shape, like.dtype)

    def bind(self, binding: Any, name: str, buffer: Any, is_input: bool) -> None:
        bind = binding.bind_input if is_input else binding.bind_output
        bind(name, "cuda", self._id, buffer.dtype.type, list(buffer.shape), buffer.data.ptr)

    def write(self, buffer: Any, array: Array) -> None:
        with self._cupy.cuda.Device(self._id):
            buffer.set(array, stream=self._stream)

    def read(self, binding: Any, buffers: list[Any]) -> list[Array]:
        with self._cupy.cuda.Device(self._id):
            arrays = [buffer.get(stream=self._stream) for buffer in buffers]
            self._stream.synchronize()
        return arrays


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
        return CudaStream(ort, int(plan.provider_options.get("device_id", 0)))
    return WebGpuQueue(ort)
