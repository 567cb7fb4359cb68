"""The few CuPy calls that a lane makes, on the double. Real CuPy carries its own runtime, which needs a driver."""

import contextlib
import ctypes
from ctypes import c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

_runtime = ctypes.CDLL("libcudart.so.13")


def _created(function, *arguments):
    pointer = c_void_p()
    assert function(ctypes.byref(pointer), *arguments) == 0
    return pointer.value


class _Stream(contextlib.nullcontext):
    def __init__(self, non_blocking):
        super().__init__()
        self.ptr = _created(_runtime.cudaStreamCreateWithFlags, int(non_blocking))

    def synchronize(self):
        assert _runtime.cudaStreamSynchronize(c_void_p(self.ptr)) == 0

    def copy(self, target, source, size):
        assert _runtime.cudaMemcpyAsync(c_void_p(target), c_void_p(source), c_size_t(size), 4, c_void_p(self.ptr)) == 0


class _Array:
    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.data = SimpleNamespace(ptr=_created(_runtime.cudaMalloc, c_size_t(np.empty(shape, dtype).nbytes)))

    def set(self, array, stream):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        stream.copy(self.data.ptr, array.ctypes.data, array.nbytes)

    def get(self, stream):
        array = np.empty(self.shape, self.dtype)
        stream.copy(array.ctypes.data, self.data.ptr, array.nbytes)
        return array


empty = _Array
cuda = SimpleNamespace(Device=contextlib.nullcontext, Stream=_Stream)
