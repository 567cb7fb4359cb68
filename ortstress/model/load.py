"""What a worker reports while a load runs."""

import array
import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ortstress.model.history import Call, Window
from ortstress.model.steps import Action

# Each request that went well is one row of these 64-bit integers. Its latency counts from DUE.
COLUMNS = STEP, INPUT, INSTANCE, DUE, BEGIN, END = range(6)
Rows = np.ndarray[Any, np.dtype[np.int64]]
# A row's first three columns.
Label = tuple[int, int, int]


def is_request(action: Action | type[Action]) -> bool:
    """Whether a step is what a load paces, counts and times."""
    return action.takes_input and not (action.forks or action.is_idle)


@dataclass
class PackedRows:
    """One thread's rows, on their way to the supervisor."""

    # 64-bit integers, in base64.
    numbers: str
    # For a thread that runs flat out: the labels, which repeat in this order. Then the numbers are
    # only each request's begin and end, and an end of 0 marks one that failed.
    cycle: list[Label] = field(default_factory=list)

    @classmethod
    def of(cls, numbers: list[int], cycle: Sequence[Label] = ()) -> "PackedRows":
        return cls(base64.b64encode(array.array("q", numbers)).decode(), list(cycle))

    def unpack(self) -> Rows:
        numbers = np.frombuffer(base64.b64decode(self.numbers), np.int64)
        if not self.cycle:
            return numbers.reshape(-1, len(COLUMNS))
        begins, ends = numbers[::2], numbers[1::2]
        rows = np.empty((len(ends), len(COLUMNS)), np.int64)
        for place, label in enumerate(self.cycle):
            rows[place :: len(self.cycle), :DUE] = label
        rows[:, DUE] = rows[:, BEGIN] = begins
        rows[:, END] = ends
        return rows if ends.all() else rows[ends != 0]


@dataclass
class Tick:
    """All that happened since the last one."""

    begin: int
    now: int
    resident_bytes: int
    # Measured just after each rotating window, when no trace is held.
    resting_bytes: list[int]
    wall_offset: int | None
    # Per thread.
    tids: list[int]
    rows: list[PackedRows]
    # Every call that is not a row.
    calls: list[Call] = field(default_factory=list)
    # Windows that have ended, and when the oldest one that has not began to open (0 for none).
    windows: list[Window] = field(default_factory=list)
    open_since: int = 0
    # Open loop: arrivals that were due before the end, and never started.
    missed: int = 0
    # Commands carried out: each one's number, and its answer.
    answers: list[tuple[int, Any]] = field(default_factory=list)
