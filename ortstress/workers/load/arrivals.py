"""An open loop's arrivals: one Poisson stream that all threads serve, like the queue in front of a server."""

import random
import threading
import time

from ortstress.model.journal import Journal

# A waiting thread shows a sign of life this often, well within the watchdog's patience.
_LONGEST_SLEEP_SECONDS = 0.5
# Missed arrivals are drawn one by one, and an absurd rate must not hold up the report.
_MOST_MISSED = 1_000_000


class Arrivals:
    """Times are monotonic nanoseconds."""

    def __init__(self, rate: float, seed: int, journal: Journal) -> None:
        self._rate = rate
        self._journal = journal
        # Guards the two below.
        self._lock = threading.Lock()
        self._random = random.Random(seed)
        self._since_begin = 0

    def _next(self, begin: int) -> int:
        with self._lock:
            self._since_begin += int(self._random.expovariate(self._rate) * 1e9)
            return begin + self._since_begin

    def await_next(self, begin: int, deadline: int) -> int:
        """Returns when it was due. It does not wait for one that is due after the deadline."""
        due = self._next(begin)
        while due < deadline and (wait := due - time.monotonic_ns()) > 0:
            time.sleep(min(wait / 1e9, _LONGEST_SLEEP_SECONDS))
            self._journal.enter(self._journal.phase)
        return due

    def count_missed(self, begin: int, deadline: int) -> int:
        """Those that were due before the deadline, and that no thread took."""
        count = 0
        while count < _MOST_MISSED and self._next(begin) < deadline:
            count += 1
        return count
