"""Runs what the user's code returns to be awaited, on the one loop that all its calls share."""

import _thread
import asyncio
import inspect
import threading
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any

from ortstress.adapters import loops
from ortstress.adapters.world import UserThread, here, world
from ortstress.model.trial import Interruption

LOOP_THREAD = "the event loop"
_loops: list[Any] = []
_starting = _thread.allocate_lock()


@dataclass
class Awaited:
    """How one call's task is interrupted, and what it did."""

    interruption: Interruption | None = None
    caller: UserThread | None = None
    coroutine: Any = None
    awaits: int = 0
    was_interrupted: bool = False
    # For a request: what tells the app that its client has left, and whether the app ever asked.
    disconnect: Callable[[], None] | None = None
    listens: bool = False


def _the_loop() -> Any:
    with _starting:
        if not _loops:
            usable = [loop for loop in loops.asked_for if not (loop.is_closed() or loop.is_running())]
            _loops.append(usable[0] if usable else asyncio.new_event_loop())
            threading.Thread(target=_loops[0].run_forever, name=LOOP_THREAD, daemon=True).start()
    return _loops[0]


def awaited(value: Any, watch: Awaited | None = None) -> Any:
    """Any other value is returned as it is."""
    if inspect.isasyncgen(value):
        value = _exhausted(value)
    if not inspect.isawaitable(value):
        return value
    watch = watch or Awaited()
    watch.coroutine = value

    async def as_task() -> Any:
        return await _counting_awaits(value, watch)

    if here.thread is not None:
        here.thread.awaits = value
    return asyncio.run_coroutine_threadsafe(as_task(), _the_loop()).result()


async def _exhausted(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


@types.coroutine
def _counting_awaits(value: Awaitable[Any], watch: Awaited) -> Generator[Any, Any, Any]:
    steps: Any = value if inspect.isgenerator(value) else value.__await__()
    resume, given = steps.send, None
    while True:
        try:
            future = resume(given)
        except StopIteration as end:
            return end.value
        if watch.interruption is not None and watch.awaits == watch.interruption.nth:
            _interrupt(watch, watch.interruption.disconnects)
        watch.awaits += 1
        try:
            resume, given = steps.send, (yield future)
        except BaseException as error:
            resume, given = steps.throw, error


def _interrupt(watch: Awaited, disconnects: bool) -> None:
    """The jobs that the task has just handed out get to start first. One that has not started is simply dropped."""
    task, thread = asyncio.current_task(), here.thread
    assert task is not None and thread is not None and watch.caller is not None
    thread.scheduler.core.sched_give_way()
    watch.was_interrupted = True
    if disconnects and watch.disconnect is not None:
        world.note_event(watch.caller, "its client disconnects")
        watch.disconnect()
    else:
        world.note_event(watch.caller, "it is cancelled")
        task.get_loop().call_soon(task.cancel)
