"""The few CuPy calls that a lane makes, on the double. Real CuPy carries its own runtime, which needs a driver."""

import contextlib
import ctypes
from ctypes import c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

_runtime = ctypes.CDLL("libcudart.so.13")
_runtime.cudaGetErrorName.restype = _runtime.cudaGetErrorString.restype = ctypes.c_char_p
_FROM_POINTERS = 4  # cudaMemcpyDefault


class CUDARuntimeError(RuntimeError):
    """As CuPy's: a subclass of RuntimeError, with the error's name and CUDA's words."""


def _call(function, *arguments):
    if status := function(*arguments):
        name, words = _runtime.cudaGetErrorName(status), _runtime.cudaGetErrorString(status)
        raise CUDARuntimeError(f"{name.decode()}: {words.decode()}")


def _created(function, *arguments):
    pointer = c_void_p()
    _call(function, ctypes.byref(pointer), *arguments)
    return pointer.value


class _Stream(contextlib.nullcontext):
    def __init__(self, non_blocking):
        super().__init__()
        self.ptr = _created(_runtime.cudaStreamCreateWithFlags, int(non_blocking))

    def __del__(self):
        _runtime.cudaStreamDestroy(c_void_p(self.ptr))

    def synchronize(self):
        _call(_runtime.cudaStreamSynchronize, c_void_p(self.ptr))

    def copy(self, target, source, size):
        _call(
            _runtime.cudaMemcpyAsync,
            c_void_p(target),
            c_void_p(source),
            c_size_t(size),
            _FROM_POINTERS,
            c_void_p(self.ptr),
        )


class _Array:
    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, np.dtype(dtype)
        size = np.empty(shape, dtype).nbytes
        # CuPy allocates nothing for an empty array.
        self.data = SimpleNamespace(ptr=_created(_runtime.cudaMalloc, c_size_t(size)) if size else 0)

    def set(self, array, stream):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        stream.copy(self.data.ptr, array.ctypes.data, array.nbytes)

    def get(self, stream):
        array = np.empty(self.shape, self.dtype)
        stream.copy(array.ctypes.data, self.data.ptr, array.nbytes)
        return array


empty = _Array
cuda = SimpleNamespace(Device=contextlib.nullcontext, Stream=_Stream)
