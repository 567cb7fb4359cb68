"""A look at memory: what a leak trial repeats, and what it measured."""

from dataclasses import dataclass, field

# What a look varies while it repeats its program. Each is also the cause of the leak that it finds.
SAME_CALLS, NEW_SHAPES, NEW_SESSIONS = "", "new shapes", "new sessions"


@dataclass(frozen=True)
class Look:
    varies: str = SAME_CALLS
    # Memory that still grows after the trial's `leak_seconds` is watched this much longer, to see if it rests.
    confirm_seconds: float = 1.5


@dataclass(frozen=True)
class MemorySample:
    """Taken between two rounds, while no thread is inside a step."""

    # Since the trial began: steps, shapes or sessions, whichever the look varies.
    calls: int
    # Bytes that malloc has handed out and not got back.
    heap: int
    # Blocks of Python's own allocator, which does not use malloc.
    objects: int
    # Private resident bytes. Coarse, but it sees what bypasses both allocators.
    resident: int


@dataclass
class MemoryRecord:
    # The first is from after the warm-up.
    samples: list[MemorySample] = field(default_factory=list)
    runs: int = 0
    peak_resident: int = 0
