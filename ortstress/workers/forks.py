"""Runs a piece of work in a fork of the worker, and leaves nothing of it behind."""

import contextlib
import contextvars
import functools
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
from ortstress.workers.keeper import Keeper
from ortstress.workers.refusals import refusal_for

T = TypeVar("T")
# Any thread of the fork may call it. It ends the fork.
Answer = Callable[[T], NoReturn]
# The threads of the whole process, such as a global pool's. Each session's are a group of their own.
PROCESS_GROUP = 0
thread_groups = itertools.count(PROCESS_GROUP + 1)
# A keeper that ends costs more than a plain fork. Each time in a row, twice as many of those follow, up to this many.
_MOST_PLAIN_FORKS = 64


class ForkDied(BaseException):
    def __init__(self, status: int) -> None:
        self.status = status


class Forks:
    def __init__(self, folder: Path) -> None:
        self._core = open_core()
        # A file, since a write to a full pipe would be a wait inside the trial.
        self._answers = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._exiting_child = 0
        self._keeper: Keeper | None = None
        self._inherited: dict[int, object] = {id(self): self}
        self._marks = self._plain_forks_due = self._plain_forks_next_time = 0

    def run(
        self, work: Callable[[Answer[T]], None], is_alone: bool = False, again: Callable[[], None] | None = None
    ) -> T:
        """`is_alone`: it may take ports and locks, and start processes, so the fork before it must be wholly gone.

        `again` is called before the work is repeated. Without it, it never is.
        """
        answer: T = self._until_no_new_spin(lambda: self._fork(work, is_alone), again)
        return answer

    def run_kept(self, work: Callable[[Answer[T]], None], again: Callable[[], None] | None = None) -> T:
        """The same as `run` with `is_alone`, but quicker where a keeper can serve.

        `work` is pickled, and may find this process as it was at any time since `forget_keeper`.
        """
        answer: T = self._until_no_new_spin(lambda: self._ask_keeper(work), again)
        return answer

    @property
    def has_keeper(self) -> bool:
        return self._keeper is not None

    def hand_down(self, value: object) -> None:
        """Kept work may refer to it, and it is not pickled."""
        if id(value) not in self._inherited:
            self.forget_keeper()
            self._inherited[id(value)] = value

    def forget_keeper(self) -> None:
        if self._keeper is not None:
            is_idle = self._keeper.await_next()
            self._keeper.close()
            self._reap()
            self._exiting_child, self._keeper = self._keeper.pid, None
            if not is_idle:
                self._plain_forks_due = self._plain_forks_next_time
                self._plain_forks_next_time = min(_MOST_PLAIN_FORKS, 2 * self._plain_forks_due + 1)

    def _until_no_new_spin(self, run_once: Callable[[], Any], again: Callable[[], None] | None) -> Any:
        """A trial that came upon an unknown spin spent a chance time in it. The next one will not."""
        self._plant_new_marks()
        answer = run_once()
        while again is not None and self._plant_new_marks():
            again()
            answer = run_once()
        return answer

    def _plant_new_marks(self) -> bool:
        earlier, self._marks = self._marks, int(self._core.sched_plant_marks())
        if self._marks != earlier:
            self.forget_keeper()
        return self._marks != earlier

    def _ask_keeper(self, work: Callable[[Answer[Any]], None]) -> Any:
        self._end_last_fork()
        if self._keeper is not None:
            self._plain_forks_next_time = 0
        elif self._plain_forks_due:
            self._plain_forks_due -= 1
            return self._fork(work, is_alone=True)
        else:
            self._keeper = Keeper(functools.partial(self._be_child, is_alone=True), self._inherited)
        keeper = self._keeper
        if size := keeper.run(work):
            return self._take_answer(size)
        self.forget_keeper()
        own_status = self._reap()
        raise ForkDied(own_status if keeper.last_status is None else keeper.last_status)

    def _fork(self, work: Callable[[Answer[Any]], None], is_alone: bool) -> Any:
        if is_alone:
            self._end_last_fork()
        incoming, outgoing = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(incoming)
            if self._keeper is not None:
                self._keeper.close()
            self._be_child(lambda: work, outgoing, is_alone)
        os.close(outgoing)
        self._reap()  # the last fork has had this long to free its memory
        self._exiting_child = child
        with open(incoming, "rb", buffering=0) as pipe:
            size = int.from_bytes(pipe.read(8), sys.byteorder)
        if not size:
            raise ForkDied(self._reap())
        return self._take_answer(size)

    def _take_answer(self, size: int) -> Any:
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
        self.forget_keeper()
        self._end_last_fork()

    def _end_last_fork(self) -> None:
        adopt_orphans()
        if self._keeper is not None and not self._keeper.await_next():
            self.forget_keeper()
        self._reap()
        keeper = self._keeper and self._keeper.pid
        while orphans := [child for child in _children() if child != keeper and not _tidies_up(child)]:
            for orphan in orphans:
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)

    def _reap(self) -> int:
        child, self._exiting_child = self._exiting_child, 0
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0

    def _be_child(
        self, await_work: Callable[[], Callable[[Answer[Any]], None]], outgoing: int, is_alone: bool
    ) -> NoReturn:
        def answer(value: object, is_refusal: bool = False) -> NoReturn:
            self._core.sched_mute(True)
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            body = pickle.dumps((is_refusal, value))
            with open(self._answers.fileno(), "wb", closefd=False) as file:
                file.seek(0)
                file.write(body)
            os.write(outgoing, len(body).to_bytes(8, sys.byteorder))
            os._exit(0)

        self._answer = answer
        try:
            die_with_parent()
            if is_alone:
                adopt_orphans()
                _close_in_children(outgoing)
            work = await_work()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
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
