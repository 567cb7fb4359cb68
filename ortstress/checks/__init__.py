"""Pure functions from what a trial left behind to the invariants that it broke."""

from ortstress.checks.completeness import check_completeness
from ortstress.checks.death import check_death
from ortstress.checks.evidence import Evidence, Symptom
from ortstress.checks.exclusion import check_exclusion
from ortstress.checks.leak import check_leak
from ortstress.checks.linearizability import check_linearizability
from ortstress.checks.locks import check_lock_order, check_locks_released
from ortstress.checks.results import check_results
from ortstress.checks.run_traces import check_run_traces
from ortstress.checks.trace_files import check_trace_files


def check_all(evidence: Evidence) -> tuple[list[Symptom], int]:
    """Each cause once, and the number of runs that a window's edge cut off."""
    symptoms = [*check_death(evidence), *check_results(evidence), *check_leak(evidence)]
    symptoms += [*check_locks_released(evidence), *check_lock_order(evidence)]
    # Each later layer assumes the one before, and would only repeat its failure in other words.
    broken = [*check_exclusion(evidence)] or [*check_linearizability(evidence)]
    cut_off = 0
    if not broken:
        broken = [*check_trace_files(evidence), *check_run_traces(evidence)]
    if not broken:
        broken, cut_off = check_completeness(evidence)
    first_of_cause = {symptom.key: symptom for symptom in reversed(symptoms + broken)}
    return list(reversed(first_of_cause.values())), cut_off
