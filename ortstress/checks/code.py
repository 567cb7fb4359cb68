"""The user's code passes its own `check`, never deadlocks, and raises only what some serial order raises.

The worker decides these, since it takes the code itself to run a serial order. Results that differ are mismatches.
"""

from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, GaveUp, Symptom


def check_code(evidence: Evidence) -> Iterator[Symptom | GaveUp]:
    record = evidence.history.code
    if record is None:
        return
    known = evidence.plan.code.known_gaps if evidence.plan.code else ()
    for failure in record.failures:
        yield Symptom(failure.kind, failure.cause, failure.message, failure.thread, failure.step)
    for gap in record.gaps:
        if gap not in known:
            yield GaveUp("code", gap)
