"""Every call succeeds, with the answer that a fresh serial session gives."""

from collections.abc import Iterator

from ortstress.checks.causes import cause_of, essence
from ortstress.checks.evidence import Evidence, Symptom


def check_results(evidence: Evidence) -> Iterator[Symptom]:
    for call in evidence.history.calls:
        if call.error and not (call.terminated and "terminate flag" in call.error):
            yield Symptom.at(call, "run_error", cause_of(call.error), f"{call.kind} failed: {essence(call.error)}")
        if call.mismatch:
            yield Symptom.at(call, "wrong_output", call.mismatch.split(" differs from ")[0], call.mismatch)
