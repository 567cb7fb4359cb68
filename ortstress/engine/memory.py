"""The report's row for a look at memory, or for a load."""

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import MemoryUse
from ortstress.model.memory import Look

# Over a whole look, the blocks that threads keep for themselves come to less than this.
_LEAST_SHOWN_BYTES = 16 << 10


def memory_use(outcome: Outcome) -> MemoryUse | None:
    """None for a trial that measured nothing."""
    record, look = outcome.history.memory_record, outcome.trial.look
    if record is None:
        return None
    idle = record.samples[-1]
    use = MemoryUse(
        variant=outcome.subject.variant.label,
        peak_mb=round(max(record.peak_resident, idle.resident) / 1e6, 1),
        idle_mb=round(idle.resident / 1e6, 1),
    )
    if outcome.load is not None:
        use.look, use.calls = "load", outcome.runs
    else:
        use.look, use.calls = look.name, idle.calls
        # Also growth that this look tolerates, but not noise.
        growth = record.growth(Look())
        if growth.goes_on and growth.bytes_per_call * idle.calls >= _LEAST_SHOWN_BYTES:
            use.kept_bytes_per_call = round(growth.bytes_per_call, 1)
    return use
