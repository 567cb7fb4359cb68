"""asyncio's own loop, under the scheduler.

A loop is one thread whose selector is a wait, and its ready queue stays first in, first out. So the schedule only
decides what reaches it from outside, and when: a call, the result of a job, or a timer.
"""

import asyncio
import functools
import importlib.util
import sys
import types
from asyncio import BaseEventLoop
from collections.abc import Callable
from typing import Any

from ortstress.adapters import attempts
from ortstress.adapters.world import UserThread, here, users_frame, world
from ortstress.model.sites import python_site

HANDING_OVER = python_site("handing over to the event loop")
_ENDS_A_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]
_LOOP: Any = BaseEventLoop

# Each with the thread that runs it. They are kept, so that an exception in one can be found at the end.
tasks: list[tuple[UserThread, "asyncio.Task[Any]"]] = []
# The loop that the set-up has asked for outside any coroutine. It expects its coroutines to run there.
asked_for: list[Any] = []
# Not empty once the code has asked for uvloop.
uvloop_uses: list[str] = []


def _wrapping(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The wrapper is given the real function and the thread. It is not called outside the user's code."""
    real = getattr(owner, name)

    def install(wrapper: Callable[..., Any]) -> None:
        @functools.wraps(real)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            if here.thread is None:
                return real(*arguments, **keywords)
            return wrapper(real, here.thread, *arguments, **keywords)

        setattr(owner, name, wrapped)

    return install


def _run_forever(real: Any, thread: UserThread, loop: Any) -> None:
    selector = loop._selector

    def select_and_count(timeout: float | None = None) -> Any:
        timeouts, early = thread.record.timeouts, thread.record.early_timeouts
        events = type(selector).select(selector, timeout)
        # Most of these only end a task's sleep. `_call_at` notes the others.
        thread.loop_timeouts += thread.record.timeouts - timeouts
        thread.early_loop_timeouts += thread.record.early_timeouts - early
        return events

    selector.select, thread.runs_loop = select_and_count, True
    try:
        real(loop)
    finally:
        del selector.select
        thread.runs_loop = False


def _call_at(
    real: Any, thread: UserThread, loop: Any, when: float, callback: Any, *arguments: Any, **named: Any
) -> Any:
    call = attempts.current_call()
    if call is None or callback is _ENDS_A_SLEEP:
        return real(loop, when, callback, *arguments, **named)
    frame = users_frame(sys._getframe())
    place, early_so_far = f"{frame.f_code.co_filename}:{frame.f_lineno}", thread.early_loop_timeouts
    call.has_deadline = True
    attempts.make_fail([call], place, when - loop.time())

    def expire(*given: Any) -> None:
        is_early = thread.early_loop_timeouts > early_so_far or _does_another_call_sleep(loop, call)
        call.note_loop_timeout(place, is_early)
        world.note_event(call.caller, f"a timer that was set at {place.rpartition('/')[2]} expires")
        callback(*given)

    return real(loop, when, expire, *arguments, **named)


def _does_another_call_sleep(loop: Any, call: attempts.Attempts) -> bool:
    sleeping = [timer for timer in loop._scheduled if timer._callback is _ENDS_A_SLEEP]
    return any(timer._context.run(attempts.current_call) not in (None, call) for timer in sleeping)


def _call_soon_threadsafe(real: Any, thread: UserThread, loop: Any, *arguments: Any, **named: Any) -> Any:
    if not thread.runs_loop and not thread.is_caller:
        world.before_handing_over(thread, HANDING_OVER, id(loop))
    return real(loop, *arguments, **named)


def _create_task(real: Any, thread: UserThread, *arguments: Any, **named: Any) -> Any:
    task = real(*arguments, **named)
    tasks.append((thread, task))
    return task


def _call_exception_handler(real: Any, thread: UserThread, loop: Any, context: dict[str, Any]) -> None:
    if "handle" in context and "exception" in context:
        world.errors.append((thread, context["exception"]))
    real(loop, context)


def _get_event_loop(real: Any, thread: UserThread) -> Any:
    loop = real()
    if world.is_setting_up and thread.is_caller and not loop.is_running():
        asked_for[:] = [loop]
    return loop


def _stand_in_for_uvloop() -> None:
    """Its loop is native, and keeps a clock of its own."""

    def noting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_note(*arguments: Any, **keywords: Any) -> Any:
            uvloop_uses.append(name)
            return function(*arguments, **keywords)

        return call_and_note

    def look_up(name: str) -> Any:
        if name not in ("Loop", "EventLoopPolicy"):
            raise AttributeError(name)
        uvloop_uses.append(name)
        return asyncio.SelectorEventLoop if name == "Loop" else asyncio.DefaultEventLoopPolicy

    if spec := importlib.util.find_spec("uvloop"):
        module = sys.modules["uvloop"] = types.ModuleType("uvloop")
        functions: dict[str, Any] = {"new_event_loop": asyncio.new_event_loop, "run": asyncio.run, "install": int}
        vars(module).update({name: noting(name, each) for name, each in functions.items()})
        vars(module).update(__spec__=spec, __getattr__=look_up)


def watch_loops() -> None:
    _wrapping(_LOOP, "run_forever")(_run_forever)
    _wrapping(_LOOP, "call_at")(_call_at)
    _wrapping(_LOOP, "call_soon_threadsafe")(_call_soon_threadsafe)
    _wrapping(_LOOP, "create_task")(_create_task)
    _wrapping(_LOOP, "call_exception_handler")(_call_exception_handler)
    _wrapping(asyncio, "get_event_loop")(_get_event_loop)
    _stand_in_for_uvloop()
