"""Waits that can fail: try-locks, and waits with a timeout.

A trial notes where they failed. A serial run can then make the same ones fail, to learn how the code gives up.
"""

import asyncio
import concurrent.futures
import contextvars
import errno
import fcntl
import functools
import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ortstress.adapters.locks import ModelledLock, SimpleQueue
from ortstress.adapters.world import FOR_EVER, OURS, UserThread, here, world

# Their own attempts are part of another wait.
_BUILT_ON_LOCKS = (OURS, threading.__file__, queue.__file__, *concurrent.futures.__path__, *asyncio.__path__)
# From a call's arguments: 0 for a try, its timeout, or None if it waits for ever.
Limit = Callable[..., float | None]


@dataclass(eq=False)
class Attempts:
    """Those of one call, and of the started threads while it is in progress."""

    caller: UserThread
    # By file and line: how many failed, and how many are still to be made to.
    failed: Counter[str] = field(default_factory=Counter)
    to_fail: Counter[str] = field(default_factory=Counter)
    # Whether a try failed in the call's own thread, or in any.
    was_refused_itself: bool = False
    was_refused: bool = False
    # How many of the failed ones timed out early.
    early_timeouts: int = 0
    has_deadline: bool = False
    # The queues whose size it has asked for. A try that fails after that has lost a race with its own check.
    checked_queues: set[int] = field(default_factory=set)
    # The timers that its task set and that expired, and those that did so early.
    loop_timeouts: int = 0
    early_loop_timeouts: int = 0

    def note_loop_timeout(self, place: str, is_early: bool) -> None:
        self.failed[place] += 1
        self.loop_timeouts += 1
        self.early_loop_timeouts += is_early


# By the calling thread.
in_progress: dict[UserThread, Attempts] = {}
# It follows a call into its tasks, and into the jobs that those hand to threads.
of_this_context: contextvars.ContextVar[Attempts | None] = contextvars.ContextVar("call", default=None)


def current_call() -> Attempts | None:
    call = of_this_context.get()
    return call if call is not None and in_progress.get(call.caller) is call else None


def _concerned(thread: UserThread) -> list[Attempts]:
    if (call := current_call()) is not None:
        return [call]
    return [each for caller, each in list(in_progress.items()) if caller is thread or not thread.is_caller]


def _place_of_caller() -> str | None:
    frame = sys._getframe(2)
    file = frame.f_code.co_filename
    return None if file.startswith(_BUILT_ON_LOCKS) else f"{file}:{frame.f_lineno}"


def make_fail(calls: list[Attempts], place: str, seconds: float) -> bool:
    call = next((each for each in calls if each.to_fail[place] > 0), None)
    if call is None or world.scheduler is None:
        return False
    call.to_fail[place] -= 1
    world.scheduler.core.sched_skip_time(int(min(max(seconds, 0), FOR_EVER) * 1e9))
    return True


def _attempting(real: Callable[..., Any], limit_of: Limit, failure: Any) -> Callable[..., Any]:
    """`failure` is what it returns when it fails, or the class of what it raises."""
    raises = isinstance(failure, type)
    arguments_of_error = (errno.EAGAIN, os.strerror(errno.EAGAIN)) if failure is BlockingIOError else ()

    @functools.wraps(real)
    def attempt(*arguments: Any, **keywords: Any) -> Any:
        thread = here.thread
        place = _place_of_caller() if thread is not None and in_progress else None
        limit = None if place is None else limit_of(*arguments, **keywords)
        if thread is None or place is None or limit is None or limit >= FOR_EVER:
            return real(*arguments, **keywords)
        if limit > 0 and (call := current_call()) is not None:
            call.has_deadline = True
        if make_fail(_concerned(thread), place, limit):
            if raises:
                raise failure(*arguments_of_error)
            return failure
        timeouts, early, has_failed = thread.record.timeouts, thread.record.early_timeouts, False
        try:
            result = real(*arguments, **keywords)
            has_failed = not raises and (result is None if failure is None else bool(result) is failure)
            return result
        except BaseException as error:
            has_failed = raises and isinstance(error, failure)
            raise
        finally:
            if has_failed and (limit <= 0 or thread.record.timeouts > timeouts):
                _note_failure(thread, place, limit <= 0, id(arguments[0]), thread.record.early_timeouts - early)

    return attempt


def _note_failure(thread: UserThread, place: str, is_try: bool, subject: int, early_timeouts: int) -> None:
    for call in _concerned(thread):
        if not (is_try and subject in call.checked_queues):
            call.failed[place] += 1
            call.early_timeouts += early_timeouts
            call.was_refused |= is_try
            call.was_refused_itself |= is_try and call is current_call()


def _noting_check(real: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(real)
    def check(own: Any) -> Any:
        answer = real(own)
        if here.thread is not None and not (real.__name__ == "full" and answer):
            for call in _concerned(here.thread):
                call.checked_queues.add(id(own))
        return answer

    return check


def _of_lock(own: Any, blocking: bool = True, timeout: float | None = None) -> float | None:
    return 0 if not blocking else None if timeout == -1 else timeout


def _of_get(own: Any, block: bool = True, timeout: float | None = None) -> float | None:
    return timeout if block else 0


def _of_put(own: Any, item: Any, block: bool = True, timeout: float | None = None) -> float | None:
    return timeout if block else 0


def _of_wait(own: Any, timeout: float | None = None) -> float | None:
    return timeout


def _of_wait_for(own: Any, predicate: Any, timeout: float | None = None) -> float | None:
    return timeout


def _of_file_lock(file: Any, operation: int, *more: Any) -> float | None:
    return 0 if operation & fcntl.LOCK_NB else None


def _never_waits(*arguments: Any, **keywords: Any) -> float:
    return 0


def watch_attempts() -> None:
    for name in ("empty", "qsize", "full"):
        for owner in (queue.Queue, SimpleQueue):
            if hasattr(owner, name):
                setattr(owner, name, _noting_check(getattr(owner, name)))
    attempts: list[tuple[Any, str, Limit, Any]] = [
        (ModelledLock, "acquire", _of_lock, False),
        (ModelledLock, "locked", _never_waits, True),
        (vars(threading)["_PyRLock"], "acquire", _of_lock, False),
        (threading.Semaphore, "acquire", _of_lock, False),
        (threading.Event, "wait", _of_wait, False),
        (threading.Condition, "wait", _of_wait, False),
        (threading.Condition, "wait_for", _of_wait_for, False),
        (threading.Thread, "join", _of_wait, None),
        (queue.Queue, "get", _of_get, queue.Empty),
        (queue.Queue, "get_nowait", _never_waits, queue.Empty),
        (queue.Queue, "put", _of_put, queue.Full),
        (queue.Queue, "put_nowait", _never_waits, queue.Full),
        (queue.Queue, "full", _never_waits, True),
        (SimpleQueue, "get", _of_get, queue.Empty),
        (SimpleQueue, "get_nowait", _never_waits, queue.Empty),
        (concurrent.futures.Future, "result", _of_wait, TimeoutError),
        (concurrent.futures.Future, "exception", _of_wait, TimeoutError),
        (asyncio.Lock, "locked", _never_waits, True),
        (asyncio.Semaphore, "locked", _never_waits, True),
        (asyncio.Queue, "full", _never_waits, True),
        (asyncio.Queue, "get_nowait", _never_waits, asyncio.QueueEmpty),
        (asyncio.Queue, "put_nowait", _never_waits, asyncio.QueueFull),
        (fcntl, "flock", _of_file_lock, BlockingIOError),
        (fcntl, "lockf", _of_file_lock, BlockingIOError),
    ]
    for holder, name, limit_of, failure in attempts:
        setattr(holder, name, _attempting(getattr(holder, name), limit_of, failure))
