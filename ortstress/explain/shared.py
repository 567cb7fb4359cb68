"""Names the state that a race in the user's Python is about."""

import dataclasses

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.explain.findings import raced_write, stops_beneath_code
from ortstress.explain.interleaving import interleaving_of
from ortstress.search.hunt import Reproducer


def name_what_is_shared(reproducer: Reproducer, outcome: Outcome, finding: Finding) -> None:
    """Runs the trial once more with its accesses logged. If it fails alike, the finding shows that run."""
    if outcome.history.code is None or outcome.trial.schedule is None or finding.kind == "hang":
        return
    logged = reproducer.attempt(
        outcome.subject, dataclasses.replace(outcome.trial.without_survey(), logs_accesses=True)
    )
    symptom, record = reproducer.target_fault_in(logged), logged.history.code
    if symptom is None or record is None or record.shared is None:
        return
    # A thread that was stopped inside native code may be racing there, whatever its lines touch besides.
    if stops_beneath_code(outcome.subject, outcome.trial) and raced_write(outcome.trial) is not None:
        return
    finding.shared, finding.interleaving = record.shared, interleaving_of(logged, symptom)
