"""Whether a set of references could show a mix-up: they must differ, and be numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ortstress.engine.setup.references import Attempt
from ortstress.model.plan import SessionPlan
from ortstress.model.tensors import Array
from ortstress.workers.comparison import as_numbers
from ortstress.workers.reference import Answer, differences


@dataclass(frozen=True)
class Variety:
    """Of the outputs that are compared."""

    # Those in which some answers differ by more than the tolerance.
    varied: frozenset[str]
    # By output: the share of its values that are NaN.
    nan_shares: dict[str, float]

    @property
    def is_telling(self) -> bool:
        return not self.nan_shares or (bool(self.varied) and not any(self.nan_shares.values()))

    @property
    def only_nan(self) -> list[str]:
        return [name for name, share in self.nan_shares.items() if share == 1]

    @property
    def rank(self) -> tuple[int, float]:
        """Higher is better."""
        return len(self.varied), -round(sum(self.nan_shares.values()), 1)


def variety_of(plan: SessionPlan, attempts: Sequence[Attempt]) -> Variety:
    compared = [name for name in plan.output_types if name not in plan.uncompared]
    accepted = [attempt for attempt in attempts if attempt.is_accepted]
    varied: set[str] = set()
    shares: dict[str, list[float]] = {name: [] for name in compared}
    first = None
    for attempt in accepted:
        answer = attempt.answer()
        first = first or answer
        varied.update(differences(plan, *_comparable(answer, first)))
        for (name, kind), parts in zip(plan.output_types.items(), answer, strict=True):
            if name in shares:
                shares[name].append(_nan_share([as_numbers(part, kind) for part in parts]))
    means = {name: float(np.mean(each)) if each else 0.0 for name, each in shares.items()}
    return Variety(frozenset(varied.intersection(compared)), means)


def _comparable(one: Answer, other: Answer) -> tuple[Answer, Answer]:
    """Answers that differ only in shape, as two blocks of zeros do, are alike. So then only their values count."""
    if [part.shape for parts in one for part in parts] == [part.shape for parts in other for part in parts]:
        return one, other
    return _distinct_values(one), _distinct_values(other)


def _distinct_values(answer: Answer) -> Answer:
    return [[np.unique(part) for part in parts] for parts in answer]


def _nan_share(parts: Sequence[Array]) -> float:
    nans = sum(np.count_nonzero(np.isnan(part)) for part in parts if part.dtype.kind in "fc")
    return nans / max(1, sum(part.size for part in parts))
