"""`threading`'s lock, for the threads that are inside the user's code. Other threads get the real thing.

Condition, Event, Semaphore, Barrier, Queue and the futures are written in Python on top of the lock, so this covers
them all. A real lock is scheduled too, through the C library, but nobody knows who holds it.
"""

import _thread
import concurrent.futures.thread
import functools
import queue
import threading
from typing import Any

from ortstress.adapters.world import Sync, Waitable, here, world

_REAL_SIMPLE_QUEUE = queue.SimpleQueue
_THREADING: Any = threading
_QUEUE: Any = queue


class ModelledLock(Waitable):
    def __init__(self) -> None:
        super().__init__()
        self._real = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        thread = here.thread
        if thread is None:
            _note_unscheduled_thread()
            return self._real.acquire(blocking, timeout)
        if not thread.is_caller:
            world.before_lock(thread)
        world.on_sync(Sync.WAITS if blocking and timeout < 0 else Sync.TRIES, self)
        is_taken = self._real.acquire(False)
        if not is_taken and blocking and timeout:
            is_taken = thread.wait_for(self, lambda: self._real.acquire(False), None if timeout < 0 else timeout)
        if is_taken:
            self.holder = thread
            world.on_sync(Sync.TAKES, self)
        return is_taken

    def release(self) -> None:
        world.on_sync(Sync.RELEASES, self)
        self.holder = None
        self._real.release()
        self.announce()

    def locked(self) -> bool:
        world.on_sync(Sync.TRIES, self)
        return self._real.locked()

    __enter__ = acquire

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle '_thread.lock' object")


def _note_unscheduled_thread() -> None:
    scheduler = world.scheduler
    if scheduler is not None and scheduler.controlled and scheduler.core.sched_current() < 0:
        world.has_unscheduled_thread |= not world.is_setting_up


def _is_modelled() -> bool:
    return here.thread is not None or world.is_preloading


class _AnyLock(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _thread.LockType | ModelledLock)


class Lock(metaclass=_AnyLock):
    """A class, as `threading.Lock` is from Python 3.13."""

    def __new__(cls) -> Any:
        return ModelledLock() if _is_modelled() else _thread.allocate_lock()


def _reentrant_lock() -> Any:
    return _THREADING._PyRLock() if _is_modelled() else _thread.RLock()


class SimpleQueue(_QUEUE._PySimpleQueue):  # type: ignore[misc]
    def __new__(cls, *arguments: object, **keywords: object) -> Any:
        return super().__new__(cls) if _is_modelled() or cls is not SimpleQueue else _REAL_SIMPLE_QUEUE()


def replace_locks() -> None:
    _THREADING.Lock = _THREADING._allocate_lock = Lock
    _THREADING._CRLock = vars(functools)["RLock"] = _reentrant_lock
    _QUEUE.SimpleQueue = SimpleQueue
    vars(concurrent.futures.thread)["_global_shutdown_lock"] = ModelledLock()
