"""Memory comes to rest after a warm-up. model/memory.py says how its samples are read."""

from collections.abc import Iterator

from ortstress.checks.evidence import Evidence, GaveUp, Symptom
from ortstress.model.memory import NEW_SHAPES, UNITS
from ortstress.model.trial import Mode

# From here on, noise no longer makes three rounds look steady.
_CALLS_TO_SUSPECT = 256
# A model that ran on less than this share of the new shapes was not really tried on them.
_LEAST_ACCEPTED = 0.1


def check_leak(evidence: Evidence) -> Iterator[Symptom | GaveUp]:
    record, look = evidence.history.memory_record, evidence.trial.look
    if record is None or evidence.trial.mode is not Mode.LEAK:
        return
    growth, calls, unit = record.growth(look), record.samples[-1].calls, UNITS[look.varies]
    kept = f"about {growth.bytes_per_call:,.0f} bytes for each {unit}"
    if record.shows_leak(look):
        yield Symptom("leak", look.varies, f"memory grows by {kept}, and had not come to rest after {calls:,} of them")
    elif any(call.error or call.mismatch for call in evidence.history.calls):
        return  # that finding ended the look
    elif look.varies == NEW_SHAPES and record.runs < _LEAST_ACCEPTED * calls:
        problem = f"memory under new shapes was not measured: the model ran on {record.runs:,} of {calls:,} shapes."
        yield GaveUp("leak", f"{problem} Give `dims` a range in which it takes any size.")
    elif len(record.samples) < 2:
        yield GaveUp("leak", f"memory was not measured: a {unit} takes too long for this budget.", needs_time=True)
    elif growth.is_clear or (growth.is_steady and calls >= _CALLS_TO_SUSPECT):
        problem = f"memory still grew by {kept} when the measurement ended, too soon to tell a leak from a warm-up."
        yield GaveUp("leak", problem, needs_time=True)
