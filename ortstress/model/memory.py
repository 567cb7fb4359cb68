"""A look at memory: what a leak trial repeats, what it measured, and how that is read.

Each round makes as many calls as all before it. A leak then costs the same for each call in every
round, also when it fills a container that doubles. An arena, or a cache with a limit, comes to rest.
"""

import itertools
from dataclasses import dataclass, field

# What a look varies while it repeats its program. Each is also the cause of the leak that it finds.
SAME_CALLS, NEW_SHAPES, NEW_SESSIONS = "", "new shapes", "new sessions"
# What one of a look's calls is.
UNITS = {SAME_CALLS: "call", NEW_SHAPES: "new shape", NEW_SESSIONS: "new session"}

# Python says only how many small objects it holds. Most are about this size.
_OBJECT_BYTES = 48
# Threads keep freed blocks for themselves, and malloc counts those as live: some kilobytes come and go.
_LIVE_NOISE = 64 << 10
# Making a session uses blocks of every size, so those stores fill up over the first sessions.
_EARLY_SESSIONS = 256
_LIVE_NOISE_OF_EARLY_SESSIONS = 256 << 10
# Resident memory moves by whole pages, huge ones too, and with the heap's layout.
_RESIDENT_NOISE = 4 << 20
_LEAST_RESIDENT_BYTES = 256
# One round that grows after a round at rest is followed up if it comes to this share of the noise.
_SUSPICIOUS_SHARE = 1 / 4
# So many rounds in a row must grow. One or two may be an arena's steps.
_STEADY_ROUNDS = 3
# In the two rounds before those, ORT plans its memory and the threads first meet, so the arena grows anyway.
_LEAST_ROUNDS = _STEADY_ROUNDS + 2
# A warm-up costs each call at most half as much as in the round before. A leak stays level.
_LEVEL = 0.6


@dataclass(frozen=True)
class Look:
    varies: str = SAME_CALLS
    # Memory that still grows after the trial's `leak_seconds` is watched this much longer, to see if it rests.
    confirm_seconds: float = 1.5
    # Less growth for each call is no leak. This is one pointer in a list.
    least_bytes: float = 8.0

    @property
    def name(self) -> str:
        return self.varies or "same calls"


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

    @property
    def live(self) -> int:
        return self.heap + _OBJECT_BYTES * self.objects


@dataclass(frozen=True)
class Growth:
    """What one measure of memory shows of the last rounds."""

    # For each call: in the round that grew least if it is steady, and otherwise in the last.
    bytes_per_call: float = 0.0
    # The last round grew, and is worth following up.
    goes_on: bool = False
    # The last rounds all grew, and it is not dying down.
    is_steady: bool = False
    # It is more than this measure's noise.
    is_clear: bool = False


@dataclass
class MemoryRecord:
    # The first is from after the warm-up.
    samples: list[MemorySample] = field(default_factory=list)
    runs: int = 0
    peak_resident: int = 0

    def growth(self, look: Look) -> Growth:
        """By live bytes, unless only resident memory shows it."""
        recent = self.samples[-_STEADY_ROUNDS - 1 :]
        is_early = look.varies == NEW_SESSIONS and recent[-1].calls < _EARLY_SESSIONS
        noise = _LIVE_NOISE_OF_EARLY_SESSIONS if is_early else _LIVE_NOISE
        live = _growth([(each.calls, each.live) for each in recent], look.least_bytes, noise)
        least = max(look.least_bytes, _LEAST_RESIDENT_BYTES)
        resident = _growth([(each.calls, each.resident) for each in recent], least, _RESIDENT_NOISE)
        return max(live, resident, key=lambda growth: (growth.is_steady and growth.is_clear, growth.goes_on))

    def shows_leak(self, look: Look) -> bool:
        growth = self.growth(look)
        return growth.is_steady and growth.is_clear and len(self.samples) >= _LEAST_ROUNDS


def _growth(sizes: list[tuple[int, int]], least_bytes: float, noise: int) -> Growth:
    """`sizes` are (calls so far, bytes)."""
    rates = [
        (size - before) / max(1, calls - earlier) for (earlier, before), (calls, size) in itertools.pairwise(sizes)
    ]
    if not rates or rates[-1] < least_bytes:
        return Growth(max([0.0, *rates[-1:]]))
    is_steady = len(rates) == _STEADY_ROUNDS and min(rates) >= least_bytes and rates[-1] >= _LEVEL * min(rates[:-1])
    if is_steady:
        return Growth(min(rates), True, True, min(rates) * (sizes[-1][0] - sizes[0][0]) >= noise)
    grown = sizes[-1][1] - sizes[-2][1]
    return Growth(rates[-1], min(rates) >= least_bytes or grown >= _SUSPICIOUS_SHARE * noise, False, grown >= noise)
