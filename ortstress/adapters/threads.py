"""Adopts the threads that the user's code starts, and the callbacks that ORT's threads make into it."""

import _thread
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ortstress.adapters.world import Sync, UserThread, Waitable, acting_as, here, world

_REAL_START, _REAL_JOIN, _REAL_IS_ALIVE = threading.Thread.start, threading.Thread.join, threading.Thread.is_alive
_REAL_START_NEW_THREAD = _thread.start_new_thread

# For each adopted thread: what changes when it ends. Its holder is the thread itself.
_endings: "weakref.WeakKeyDictionary[threading.Thread, Waitable]" = weakref.WeakKeyDictionary()
# Each is told of every start, whether or not the thread is adopted.
listeners: list[Callable[[], None]] = []


def _adopt(name: str, function: Any) -> UserThread | None:
    for listener in listeners:
        listener()
    scheduler = world.scheduler
    if scheduler is None or here.thread is None or (slot := scheduler.core.sched_adopt()) < 0:
        return None
    thread = UserThread(scheduler, slot, name, False, getattr(function, "__qualname__", ""))
    world.started.append(thread)
    world.on_sync(Sync.STARTS, thread)
    return thread


def _run(thread: UserThread, function: Callable[[], object], ending: Waitable) -> None:
    core = thread.scheduler.core
    thread.ident, here.thread = threading.get_ident(), thread
    # It stays scheduled while Python tidies up after it, which takes locks and runs destructors.
    core.sched_leave_at_exit()
    core.sched_enter(thread.slot)
    try:
        world.on_start(thread)
        function()
    except SystemExit:
        pass
    except BaseException as error:
        world.errors.append((thread, error))
    finally:
        thread.is_done = True
        world.on_sync(Sync.RELEASES, ending)
        ending.announce()


def _launch(thread: UserThread, start: Callable[[], Any]) -> Any:
    """The starter keeps its turn, although it really waits for the new thread to come up."""
    core = thread.scheduler.core
    core.sched_mute(True)
    try:
        with acting_as(None):
            return start()
    except BaseException:
        world.started.remove(thread)
        core.sched_cancel(thread.slot)
        raise
    finally:
        core.sched_mute(False)


def _start(own: Any) -> None:
    thread = None if own._started.is_set() else _adopt(own.name, getattr(own, "_target", None) or own.run)
    if thread is None:
        _REAL_START(own)
        return
    ending = _endings[own] = Waitable()
    ending.holder, run = thread, own.run

    def run_adopted() -> None:
        del own.run
        _run(thread, run, ending)

    def start() -> None:
        own.run, own._started = run_adopted, threading.Event()
        _REAL_START(own)

    _launch(thread, start)


def _start_new_thread(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> int:
    thread = _adopt(getattr(function, "__name__", "a thread"), function)
    if thread is None:
        return _REAL_START_NEW_THREAD(function, arguments, keywords or {})
    work = functools.partial(function, *arguments, **keywords or {})
    return int(_launch(thread, lambda: _REAL_START_NEW_THREAD(_run, (thread, work, Waitable()))))


def _join(own: threading.Thread, timeout: float | None = None) -> None:
    waiter, ending = here.thread, _endings.get(own)
    if waiter is None or ending is None or own is threading.current_thread():
        _REAL_JOIN(own, timeout)
        return
    thread = ending.holder
    assert thread is not None
    world.on_sync(Sync.WAITS if timeout is None else Sync.TRIES, ending)
    if waiter.wait_for(ending, lambda: thread.is_done, timeout):
        world.on_sync(Sync.TAKES, ending)


def _is_alive(own: threading.Thread) -> bool:
    thread = _endings[own].holder if own in _endings and world.scheduler else None
    if thread is None:
        return _REAL_IS_ALIVE(own)
    world.on_sync(Sync.TRIES, _endings[own])
    return not thread.is_done


def _adopting_callbacks(run_async: Any) -> Any:
    @functools.wraps(run_async)
    def run(session: Any, output_names: Any, input_feed: Any, callback: Any, *more: Any, **named: Any) -> Any:
        if here.thread is not None:
            callback = functools.partial(_call_back, callback)
        return run_async(session, output_names, input_feed, callback, *more, **named)

    return run


def _call_back(callback: Callable[..., object], *arguments: object) -> None:
    """On a pool's thread. If that is scheduled, the callback's lines are points too."""
    scheduler = world.scheduler
    if scheduler is None or (slot := scheduler.core.sched_current()) < 0 or here.thread is not None:
        callback(*arguments)
        return
    thread = UserThread(scheduler, slot, "a callback of run_async", is_caller=False)
    thread.ident = threading.get_ident()
    with acting_as(thread):
        world.on_start(thread)
        try:
            callback(*arguments)
        finally:
            sys.settrace(None)


def replace_threads() -> None:
    import onnxruntime

    thread_class: Any = threading.Thread
    thread_class.start, thread_class.join, thread_class.is_alive = _start, _join, _is_alive
    vars(_thread)["start_new_thread"] = _start_new_thread
    if hasattr(onnxruntime.InferenceSession, "run_async"):
        onnxruntime.InferenceSession.run_async = _adopting_callbacks(onnxruntime.InferenceSession.run_async)
