"""The actors' threads. anyio starts each once, on its pool; after that a thread takes its parts directly.

Going through the event loop for every trial would cost a fifth of a small trial's time.
"""

import _thread
import queue
import threading
from collections.abc import Callable, Sequence

import anyio
from anyio.abc import TaskGroup

from ortstress.model.journal import MAX_THREADS
from ortstress.workers.dying import survive_stack_overflow

Part = Callable[[], None]


class ActorThreads:
    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._limiter = anyio.CapacityLimiter(MAX_THREADS)
        self._inboxes: list[queue.SimpleQueue[Part]] = []
        self.native_ids: list[int] = []
        self._done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    async def perform(self, parts: Sequence[Part], keep_loop_running: bool = False) -> None:
        """Part N runs on thread N, all at once. Raises the first exception, after all have ended."""
        while len(self._inboxes) < len(parts):
            await self._start_thread()
        for inbox, part in zip(self._inboxes, parts, strict=False):
            inbox.put(part)

        def collect() -> list[BaseException | None]:
            return [self._done.get() for _ in parts]

        _raise_first(await anyio.to_thread.run_sync(collect) if keep_loop_running else collect())

    async def _start_thread(self) -> None:
        inbox: queue.SimpleQueue[Part] = queue.SimpleQueue()
        started = anyio.Event()

        def work() -> None:
            survive_stack_overflow()
            self.native_ids.append(threading.get_native_id())
            anyio.from_thread.run_sync(started.set)
            while True:
                # In a call of its own, so that nothing here keeps a finished trial's sessions alive.
                self._done.put(_failure_of(inbox.get()))

        async def keep() -> None:
            await anyio.to_thread.run_sync(work, limiter=self._limiter, abandon_on_cancel=True)

        self._group.start_soon(keep)
        await started.wait()
        self._inboxes.append(inbox)


class PlainThreads:
    """For a process that runs one trial, where nothing is worth keeping."""

    def __init__(self, linger: bool = False) -> None:
        """Threads that `linger` never end, or the destructors of their thread-local objects would run unscheduled."""
        self._lingers = linger

    async def perform(self, parts: Sequence[Part], keep_loop_running: bool = False) -> None:
        done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def work(part: Part) -> None:
            survive_stack_overflow()
            done.put(_failure_of(part))
            if self._lingers:
                queue.SimpleQueue().get()

        for part in parts:
            _thread.start_new_thread(work, (part,))
        _raise_first([done.get() for _ in parts])


def _raise_first(failures: Sequence[BaseException | None]) -> None:
    for failure in failures:
        if failure is not None:
            raise failure


def _failure_of(part: Part) -> BaseException | None:
    try:
        part()
    except BaseException as error:
        return error
    return None
