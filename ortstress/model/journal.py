"""A worker's progress and finished histories, in shared memory: they can be read after a crash or in a hang."""

import mmap
from pathlib import Path

MAX_THREADS = 256
PHASES = ("creating", "running", "closing")
SETTING_UP, RUNNING, CLOSING = range(3)
# The exit status of a worker whose scheduler proved a deadlock; see scheduler/core/api.h.
DEADLOCK_STATUS = 86
# That of a template which a session's creation has made unfit to fork. Its trials are sent to a new one.
UNFORKABLE_STATUS = 87

_CELLS = 4 + 3 * MAX_THREADS
_SHELF_BYTES = 1 << 15


class Journal:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        cells, self._shelf = memory[: 8 * _CELLS].cast("Q"), memory[8 * _CELLS :]
        self._header, self._shelved = cells[:2], cells[-1:]
        # The scheduler sets it to 1 while the trial waits for a socket or another process.
        self.waits_outside = cells[-2:-1]
        # Twice the steps finished, plus one while inside a step.
        self.progress = cells[2 : 2 + MAX_THREADS]
        self.native_ids = cells[2 + MAX_THREADS : 2 + 2 * MAX_THREADS]
        self.python_ids = cells[2 + 2 * MAX_THREADS : -2]

    @classmethod
    def create(cls, path: Path) -> "Journal":
        # Written out, not sparse: on a full disk this fails here, not later with SIGBUS.
        path.write_bytes(bytes(8 * _CELLS + _SHELF_BYTES))
        return cls(path)

    def reset(self, threads: int) -> None:
        self._header[0], self.waits_outside[0] = SETTING_UP, 0
        for index in range(threads):
            self.progress[index] = self.native_ids[index] = self.python_ids[index] = 0

    def has_room_for(self, line: bytes) -> bool:
        return self._shelved[0] + len(line) < _SHELF_BYTES

    def shelve(self, line: bytes) -> None:
        """Unlike a message, this does not wake the supervisor, which would slow the next trial."""
        end = self._shelved[0] + len(line) + 1
        self._shelf[self._shelved[0] : end] = line + b"\n"
        self._shelved[0] = end

    def take_shelved(self) -> list[bytes]:
        lines = self._shelf[: self._shelved[0]].tobytes().splitlines()
        self._shelved[0] = 0
        return lines

    @property
    def phase(self) -> int:
        return self._header[0]

    def enter(self, phase: int) -> None:
        self._header[0] = phase
        self._header[1] += 1

    def pulse(self) -> bytes:
        """Changes whenever the worker gets anywhere."""
        return self._header.tobytes() + self.progress.tobytes()
