"""What a worker reports while a load runs."""

from dataclasses import dataclass, field
from typing import Any

from ortstress.data.history import Call, Window

# Each run that went well is one row of these 64-bit integers.
COLUMNS = STEP, INPUT, INSTANCE, DUE, BEGIN, END = range(6)


@dataclass
class Tick:
    """All that happened since the last one."""

    begin: int
    now: int
    resident_bytes: int
    # Measured just after each rotating window, when no trace is held.
    resting_bytes: list[int]
    wall_offset: int | None
    # Per thread: its native id, and its rows in base64.
    tids: list[int]
    rows: list[str]
    # Every call that is not a row.
    calls: list[Call] = field(default_factory=list)
    # Windows that have ended, and when the oldest one that has not began to open (0 for none).
    windows: list[Window] = field(default_factory=list)
    open_since: int = 0
    # Open loop: arrivals that were due before the end, and never started.
    missed: int = 0
    # Commands carried out: each one's number, and its answer.
    answers: list[tuple[int, Any]] = field(default_factory=list)
