"""Memory stops growing after a warm-up.

An arena grows in a few steps and then rests; a leak grows in every round, in step with the runs.
"""

import itertools
import statistics
from collections.abc import Iterator, Sequence

from ortstress.checks.evidence import Evidence, Symptom

# A short trial can only raise a suspicion, which a trial this long must confirm.
CONFIRMING_SECONDS = 1.5
_LEAST_BYTES_PER_SECOND = 1 << 20


def grows_steadily(memory: Sequence[tuple[int, int]], seconds: float) -> bool:
    # Per run, since a busy machine gives some rounds far more runs than others.
    growth = [(after[1] - before[1]) / max(1, after[0] - before[0]) for before, after in itertools.pairwise(memory)]
    if len(growth) < 5 or memory[-1][1] - memory[0][1] < _LEAST_BYTES_PER_SECOND * seconds:
        return False
    return min(growth) > 0.2 * statistics.median(growth) > 0


def check_leak(evidence: Evidence) -> Iterator[Symptom]:
    memory, seconds = evidence.history.memory, evidence.trial.leak_seconds
    if seconds >= CONFIRMING_SECONDS and grows_steadily(memory, seconds):
        runs, grown = memory[-1][0] - memory[0][0], memory[-1][1] - memory[0][1]
        each = f", {grown // runs:,} bytes a run" if runs else ""
        yield Symptom("leak", "", f"memory grew in every round after warm-up: {grown / 1e6:.1f} MB{each}")
