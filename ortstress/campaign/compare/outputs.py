"""How the answers of two releases differ, on the same inputs and one thread."""

import numpy as np
from msgspec import Struct

from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import Array
from ortstress.workers.comparison import as_numbers, difference
from ortstress.workers.reference import References


class OutputDifference(Struct):
    session: str
    output: str
    # Over all inputs. None if the values are not numbers, differ in shape, or are random.
    largest: float | None
    # Empty if they agree within the session's tolerance.
    beyond_tolerance: str


def compare_outputs(session: str, old: SessionPlan, new: SessionPlan) -> list[OutputDifference]:
    """An input that either release has no answer to is left out: that is a finding already."""
    pairs = [
        pair for pair in enumerate(zip(References(old).expected, References(new).expected, strict=True)) if all(pair[1])
    ]
    # An output that is random in either release can be compared only in form.
    plan = max(old, new, key=lambda each: len(each.uncompared))
    differences = []
    for index, (output, kind) in enumerate(plan.output_types.items()):
        if output in plan.unchecked or not pairs:
            continue
        distances, beyond = [], ""
        for number, (before, after) in pairs:
            distances.append(_distance(before[index], after[index], kind))
            if not beyond and (how := difference(plan, output, after[index], before[index])):
                beyond = f"on input {number}, {how}"
        known = [distance for distance in distances if distance is not None]
        is_measured = len(known) == len(distances) and output not in plan.uncompared
        differences.append(OutputDifference(session, output, max(known) if is_measured else None, beyond))
    return differences


def _distance(before: list[Array], after: list[Array], kind: int) -> float | None:
    if [part.shape for part in before] != [part.shape for part in after]:
        return None
    largest = 0.0
    for old, new in zip(before, after, strict=True):
        old, new = as_numbers(old, kind), as_numbers(new, kind)
        if old.dtype.kind not in "fiub":
            return None
        with np.errstate(invalid="ignore"):
            distances = np.abs(new.astype(np.float64) - old.astype(np.float64))
        largest = max(largest, float(distances[np.isfinite(distances)].max(initial=0)))
    return largest
