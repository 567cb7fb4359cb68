"""A program on a managed runtime, which finds ORT with dlsym. Its two threads keep a value across a Run.

With `racy` they keep it in one variable. The scheduler must leave the runtime's signal handlers alone.
"""

import ctypes
import signal
import sys
import threading
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_float, c_int64, c_void_p

CREATE_ENV, CREATE_SESSION, RUN, CREATE_OPTIONS, SET_POOL, CREATE_TENSOR, CREATE_MEMORY_INFO = 3, 7, 9, 10, 24, 49, 69
get_base = ctypes.CDLL("./libonnxruntime.so.1").OrtGetApiBase
get_base.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32))
table = get_base()[0](16)
kept, wrong, signals = {}, [], []


def call(function, *arguments):
    assert not CFUNCTYPE(c_void_p, *[c_void_p] * len(arguments))(table[function])(*arguments)


def create(function, *arguments):
    made = c_void_p()
    call(function, *arguments, byref(made))
    return made


def serve(client):
    row, key = (c_float * 16)(), client if sys.argv[1] == "fixed" else 0
    tensor = create(CREATE_TENSOR, memory, row, 64, (c_int64 * 2)(1, 16), 2, 1)
    kept[key] = client
    create(RUN, session, None, byref(c_char_p(b"x")), byref(tensor), 1, byref(c_char_p(b"y")), 1)
    if kept[key] != client:
        wrong.append(client)


for number in (signal.SIGTRAP, signal.SIGUSR1, signal.SIGRTMIN + 5):
    signal.signal(number, lambda number, frame: signals.append(number))
options, memory = create(CREATE_OPTIONS), create(CREATE_MEMORY_INFO, 1, 0)
call(SET_POOL, options, 1)
session = create(CREATE_SESSION, create(CREATE_ENV, 3, b""), b"model.onnx", options)
# The second starts late, so that plain runs pass.
threads = [threading.Thread(target=serve, args=[1]), threading.Timer(0.1, serve, [2])]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
signal.raise_signal(signal.SIGTRAP)
sys.exit(bool(wrong) or signals != [signal.SIGTRAP])
