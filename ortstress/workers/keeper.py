"""The worker's side of a keeper: a fork that starts process after process in its own memory.

scheduler/core/linux/rewind/rewind.h says how, and why. Each process finds the worker as it was when the keeper was
forked, so its work is sent to it.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import IO, Any, NoReturn

from ortstress.scheduler.binding import api, open_core


class Keeper:
    def __init__(self, be_child: Callable[[Callable[[], Any], int], NoReturn], inherited: Mapping[int, object]) -> None:
        """`be_child` is given a function that waits for the work, and the pipe to answer on.

        Work may refer to the `inherited` objects, which are given by id. A process then uses its own copy of them.
        """
        self._inherited = inherited
        (work_in, self._work_out), (self._incoming, outgoing) = os.pipe(), os.pipe()
        open_core().sched_keep_next_fork(outgoing, self._work_out)
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._incoming)
            be_child(lambda: self._receive(work_in), outgoing)
        os.close(work_in)
        os.close(outgoing)
        # The exit status of the last process, if the keeper has reported it.
        self.last_status: int | None = None
        self._is_at_work = False
        self._has_next = True

    def run(self, work: object) -> int:
        """Returns the size of the answer, or 0 if the process has ended without one."""
        # One that was killed while it waited is found out below.
        with contextlib.suppress(BrokenPipeError), open(self._work_out, "wb", closefd=False) as pipe:
            _Pickler(pipe, self._inherited).dump(work)
        self._is_at_work, self.last_status = True, None
        return max(0, self._read())

    def await_next(self) -> bool:
        """Until the last process is gone. False if no other has started."""
        if self._is_at_work:
            self._read()
        return self._has_next

    def close(self) -> None:
        """In the worker, this makes the keeper end."""
        os.close(self._work_out)
        os.close(self._incoming)

    def _read(self) -> int:
        """An answer's size, the negative of a report, or 0 once the keeper is gone."""
        word = int.from_bytes(os.read(self._incoming, 8), sys.byteorder, signed=True)
        if word <= 0:
            self._is_at_work, self._has_next = False, -word == api.NEXT_HAS_STARTED
        if word < 0:
            self.last_status = os.waitstatus_to_exitcode(max(0, -word - api.KEEPER_ENDS))
        return word

    def _receive(self, descriptor: int) -> Any:
        _own_copies.update(self._inherited)
        with open(descriptor, "rb") as pipe:
            return pickle.load(pipe) if pipe.peek() else os._exit(1)


_own_copies: dict[int, object] = {}


def _own_copy(address: int) -> object:
    return _own_copies[address]


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], inherited: Mapping[int, object]) -> None:
        super().__init__(file)
        self._inherited = inherited

    def reducer_override(self, value: object) -> Any:
        return (_own_copy, (id(value),)) if id(value) in self._inherited else NotImplemented
