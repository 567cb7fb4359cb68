"""A worker's progress in shared memory, which the supervisor can read after a crash or in a hang."""

import mmap
from pathlib import Path

MAX_THREADS = 256
PHASES = ("loading", "running", "closing")
LOADING, RUNNING, CLOSING = range(3)
# The exit status of a worker whose scheduler proved a deadlock; see scheduler/core.h.
DEADLOCK_STATUS = 86

_CELLS = 2 + 3 * MAX_THREADS


class Journal:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            cells = memoryview(mmap.mmap(file.fileno(), 8 * _CELLS)).cast("Q")
        self._header = cells[:2]
        # Twice the steps finished, plus one while inside a step.
        self.progress = cells[2 : 2 + MAX_THREADS]
        self.native_ids = cells[2 + MAX_THREADS : 2 + 2 * MAX_THREADS]
        self.python_ids = cells[2 + 2 * MAX_THREADS :]

    @classmethod
    def create(cls, path: Path) -> "Journal":
        # Written out, not sparse: on a full disk this fails here, not later with SIGBUS.
        path.write_bytes(bytes(8 * _CELLS))
        return cls(path)

    def reset(self, threads: int) -> None:
        self._header[0] = LOADING
        for index in range(threads):
            self.progress[index] = self.native_ids[index] = self.python_ids[index] = 0

    @property
    def phase(self) -> int:
        return self._header[0]

    def enter(self, phase: int) -> None:
        self._header[0] = phase
        self._header[1] += 1

    def pulse(self) -> bytes:
        """Changes whenever the worker gets anywhere."""
        return self._header.tobytes() + self.progress.tobytes()
