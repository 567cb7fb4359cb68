"""Runs a piece of work in a fork of the worker, and leaves nothing of it behind."""

import contextlib
import contextvars
import itertools
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ortstress.errors import OrtStressError
from ortstress.scheduler.binding import open_core
from ortstress.workers.dying import adopt_orphans, die_with_parent
from ortstress.workers.refusals import refusal_for

T = TypeVar("T")
# Any thread of the fork may call it. It ends the fork.
Answer = Callable[[T], NoReturn]
# The threads of the whole process, such as a global pool's. Each session's are a group of their own.
PROCESS_GROUP = 0
thread_groups = itertools.count(PROCESS_GROUP + 1)


class ForkDied(BaseException):
    def __init__(self, status: int) -> None:
        self.status = status


class Forks:
    def __init__(self, folder: Path) -> None:
        self._core = open_core()
        # A file, since a write to a full pipe would be a wait inside the trial.
        self._answers = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._exiting_child = 0

    def run(
        self, work: Callable[[Answer[T]], None], is_alone: bool = False, again: Callable[[], None] | None = None
    ) -> T:
        """`is_alone`: it may take ports and locks, and start processes, so the fork before it must be wholly gone.

        `again` is called before the work is repeated. Without it, it never is.
        """
        while True:
            marks = self._core.sched_plant_marks()
            answer: T = self._fork(work, is_alone)
            # A trial that came upon an unknown spin spent a chance time in it. The next one will not.
            if again is None or self._core.sched_plant_marks() == marks:
                return answer
            again()

    def _fork(self, work: Callable[[Answer[Any]], None], is_alone: bool) -> Any:
        if is_alone:
            adopt_orphans()
            self.tidy_up()
        incoming, outgoing = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(incoming)
            self._be_child(work, outgoing, is_alone)
        os.close(outgoing)
        self._reap()  # the last fork has had this long to free its memory
        self._exiting_child = child
        with open(incoming, "rb", buffering=0) as pipe:
            size = int.from_bytes(pipe.read(8))
        if not size:
            raise ForkDied(self._reap())
        self._answers.seek(0)
        is_refusal, answer = pickle.loads(self._answers.readall()[:size])
        self._answers.truncate(0)
        if is_refusal:
            raise answer
        return answer

    def refuse(self, error: OrtStressError) -> NoReturn:
        """In a fork, on any of its threads. The parent raises it."""
        self._answer(error, is_refusal=True)

    def tidy_up(self) -> None:
        """Returns once the last fork is gone, with the processes that it started."""
        self._reap()
        while orphans := [child for child in _children() if not _tidies_up(child)]:
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)

    def _reap(self) -> int:
        child, self._exiting_child = self._exiting_child, 0
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0

    def _be_child(self, work: Callable[[Answer[Any]], None], outgoing: int, is_alone: bool) -> NoReturn:
        def answer(value: object, is_refusal: bool = False) -> NoReturn:
            self._core.sched_mute(True)
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            body = pickle.dumps((is_refusal, value))
            with open(self._answers.fileno(), "wb", closefd=False) as file:
                file.seek(0)
                file.write(body)
            os.write(outgoing, len(body).to_bytes(8))
            os._exit(0)

        self._answer = answer
        try:
            die_with_parent()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
            if is_alone:
                adopt_orphans()
                _close_in_children(outgoing)
            # Or else the user's code would find itself inside the worker's event loop.
            contextvars.Context().run(work, answer)
        except Exception as error:
            if (refusal := refusal_for(error)) is not None:
                self.refuse(refusal)
        finally:
            os._exit(1)


def _close_in_children(descriptor: int) -> None:
    """The parent learns of a crash when the last copy is closed."""
    still_open = [descriptor]
    os.register_at_fork(after_in_child=lambda: os.close(still_open.pop()) if still_open else None)


def _children() -> list[int]:
    with contextlib.suppress(OSError):
        return [int(child) for child in Path(f"/proc/self/task/{os.getpid()}/children").read_bytes().split()]
    return []


def _tidies_up(process: int) -> bool:
    """multiprocessing's tracker removes shared memory once its users are gone, and then ends by itself."""
    with contextlib.suppress(OSError):
        return b"multiprocessing.resource_tracker" in Path(f"/proc/{process}/cmdline").read_bytes()
    return False


def finished(work: Coroutine[Any, Any, T]) -> T:
    """For a fork, which has no event loop, and whose threads are plain ones that nothing awaits."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a fork's work has waited for an event loop")


def threads_and_files() -> tuple[int, int]:
    """If creating a session changes these, a fork would lose that thread, or share that file."""
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
