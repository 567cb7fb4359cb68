"""Models of `threading`, for the threads that are inside the user's code. Other threads get the real things.

Condition, Event, Semaphore, Barrier, Queue and the futures are written in Python on top of the lock, so modelling
the lock models them all.
"""

import _thread
import concurrent.futures.thread
import functools
import queue
import sys
import threading
import time
import weakref
from typing import Any

from ortstress.worker.code.clock import has_modelled_time, replace_clocks
from ortstress.worker.code.guests import Dismissed, Guest, Waitable, acting_as, here, wait_for
from ortstress.worker.code.trace_function import set_trace
from ortstress.worker.code.world import World, started

# So that a sleep of zero still comes after those who only let the others run.
_SHORTEST_SLEEP = 1e-6
_REAL_SLEEP, _REAL_SIMPLE_QUEUE = time.sleep, queue.SimpleQueue
_REAL_START, _REAL_JOIN, _REAL_IS_ALIVE = threading.Thread.start, threading.Thread.join, threading.Thread.is_alive
_THREADING: Any = threading
_QUEUE: Any = queue

# For each adopted thread: its guest, and what changes when it ends.
_adopted: "weakref.WeakKeyDictionary[threading.Thread, tuple[Guest, Waitable]]" = weakref.WeakKeyDictionary()


class ModelledLock(Waitable):
    def __init__(self) -> None:
        super().__init__()
        self._real = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        guest = here.guest
        if guest is None:
            return self._real.acquire(blocking, timeout)
        if not guest.is_caller:
            guest.world.before_lock(guest)
        is_taken = self._real.acquire(False)
        if not is_taken and blocking:
            is_taken = wait_for(guest, self, lambda: self._real.acquire(False), None if timeout < 0 else timeout)
        if is_taken:
            self.holder = guest
        return is_taken

    def release(self) -> None:
        self.holder = None
        self._real.release()
        self.announce()

    def locked(self) -> bool:
        return self._real.locked()

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle '_thread.lock' object")


class _AnyLock(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _thread.LockType | ModelledLock)


class Lock(metaclass=_AnyLock):
    """A class, as `threading.Lock` is from Python 3.13."""

    def __new__(cls) -> Any:
        return _thread.allocate_lock() if here.guest is None else ModelledLock()


def _reentrant_lock() -> Any:
    return _thread.RLock() if here.guest is None else _THREADING._PyRLock()


class SimpleQueue(_QUEUE._PySimpleQueue):  # type: ignore[misc]
    def __new__(cls, *arguments: object, **keywords: object) -> Any:
        if here.guest is None and cls is SimpleQueue:
            return _REAL_SIMPLE_QUEUE()
        return super().__new__(cls)


class _Sleep:
    """Like `time.sleep`, it does not bind as a method."""

    def __call__(self, seconds: float) -> None:
        guest = here.guest
        if guest is None or seconds < 0 or not has_modelled_time(guest, sys._getframe(1).f_code.co_filename):
            _REAL_SLEEP(seconds)
        else:
            guest.sleep(max(seconds, _SHORTEST_SLEEP))


def _start(thread: Any) -> None:
    parent = here.guest
    if parent is None or thread._started.is_set():
        _REAL_START(thread)
        return
    guest, ended, run = Guest(parent.world, thread.name, is_caller=False), Waitable(), thread.run
    _adopted[thread] = guest, ended

    def run_as_guest() -> None:
        guest.ident, here.guest = threading.get_ident(), guest
        try:
            guest.world.trace(guest, None)
            guest.world.hold_back(guest)
            run()
        except SystemExit:
            pass
        except BaseException as error:
            if not guest.is_dismissed and not isinstance(error.__context__, Dismissed):
                guest.world.errors.append((guest, error))
        finally:
            set_trace(None)
            del thread.run
            guest.is_done = True
            ended.announce()
            started.remove(guest)
            guest.accept_invitation()  # one that came too late must not keep the others waiting
            guest.leave_control()
            here.guest = None

    thread.run = run_as_guest
    parent.world.admit(guest)
    with acting_as(None):
        thread._started = threading.Event()
        try:
            _REAL_START(thread)
        except BaseException:
            started.remove(guest)
            if guest.index is not None:
                parent.world.control.cancel(guest.index)
            raise


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    waiter = here.guest
    if waiter is None or thread not in _adopted or thread is threading.current_thread():
        _REAL_JOIN(thread, timeout)
        return
    guest, ended = _adopted[thread]
    wait_for(waiter, ended, lambda: guest.is_done, timeout)


def _is_alive(thread: threading.Thread) -> bool:
    return not _adopted[thread][0].is_done if thread in _adopted else _REAL_IS_ALIVE(thread)


def _noting_callbacks(run_async: Any) -> Any:
    @functools.wraps(run_async)
    def noted(*arguments: object, **keywords: object) -> Any:
        World.hears_from_outside = True
        return run_async(*arguments, **keywords)

    return noted


@functools.cache
def replace_primitives() -> None:
    """Once, before the user's code is imported, so that what it makes at import is modelled too."""
    import onnxruntime

    _THREADING.Lock = _THREADING._allocate_lock = Lock
    _THREADING._CRLock = vars(functools)["RLock"] = _reentrant_lock
    _THREADING.Thread.start, _THREADING.Thread.join, _THREADING.Thread.is_alive = _start, _join, _is_alive
    _QUEUE.SimpleQueue = SimpleQueue
    vars(concurrent.futures.thread)["_global_shutdown_lock"] = ModelledLock()
    vars(time)["sleep"] = _Sleep()
    replace_clocks()
    if hasattr(onnxruntime.InferenceSession, "run_async"):
        onnxruntime.InferenceSession.run_async = _noting_callbacks(onnxruntime.InferenceSession.run_async)
