"""Names the state that a race in the user's Python is about."""

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.explain.findings import raced_write, stops_beneath_code
from ortstress.explain.interleaving import interleaving_of


def name_what_is_shared(logged: Outcome, symptom: Symptom, finding: Finding) -> None:
    """`logged` failed alike with its accesses logged. If they show the state, the finding shows that run."""
    record = logged.history.code
    if finding.kind == "hang" or record is None or record.shared is None:
        return
    # A thread that was stopped inside native code may be racing there, whatever its lines touch besides.
    if stops_beneath_code(logged.subject, logged.trial) and raced_write(logged.trial) is not None:
        return
    finding.shared, finding.interleaving = record.shared, interleaving_of(logged, symptom)
