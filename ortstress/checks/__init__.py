"""Pure functions from what a trial left behind to the invariants that it broke. One table serves trials and loads."""

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ortstress.checks.code import check_code
from ortstress.checks.command import check_command
from ortstress.checks.completeness import check_completeness
from ortstress.checks.death import check_death
from ortstress.checks.evidence import CutOff, Evidence, GaveUp, Remark, Symptom
from ortstress.checks.exclusion import check_exclusion
from ortstress.checks.leak import check_leak
from ortstress.checks.linearizability import check_linearizability
from ortstress.checks.locks import check_lock_order, check_locks_released
from ortstress.checks.provider_profiles import check_provider_profiles
from ortstress.checks.results import check_results
from ortstress.checks.run_traces import check_run_traces
from ortstress.checks.thresholds import check_thresholds
from ortstress.checks.trace_files import check_trace_files


class Scope(enum.Enum):
    """How much a check must see at once. A trial is all three; a load is handed over in these parts."""

    # Any batch of calls, with the traces that they wrote themselves.
    CALLS = enum.auto()
    # One window that has ended, its trace, and the calls around it.
    WINDOW = enum.auto()
    # What is known only at the end: all starts and ends, a death, the measurements.
    WHOLE = enum.auto()


@dataclass(frozen=True)
class Check:
    function: Callable[[Evidence], Iterable[Remark]]
    scope: Scope
    # Each layer of the profiler's checks assumes those below it, and would only repeat their failure
    # in other words. So it is skipped once a lower one has failed. 0 stands alone.
    layer: int = 0


CHECKS = (
    Check(check_death, Scope.WHOLE),
    Check(check_results, Scope.CALLS),
    Check(check_code, Scope.WHOLE),
    Check(check_command, Scope.WHOLE),
    Check(check_leak, Scope.WHOLE),
    Check(check_thresholds, Scope.WHOLE),
    Check(check_locks_released, Scope.CALLS),
    Check(check_lock_order, Scope.WHOLE),
    Check(check_provider_profiles, Scope.WHOLE),
    Check(check_exclusion, Scope.WINDOW, layer=1),
    Check(check_linearizability, Scope.WHOLE, layer=2),
    Check(check_trace_files, Scope.WINDOW, layer=3),
    Check(check_run_traces, Scope.CALLS, layer=3),
    Check(check_completeness, Scope.WINDOW, layer=4),
)


@dataclass
class Checked:
    # Each cause once.
    symptoms: list[Symptom] = field(default_factory=list)
    gave_up: list[GaveUp] = field(default_factory=list)
    cut_off: int = 0


def check_all(evidence: Evidence, scope: Scope | None = None) -> Checked:
    checked = Checked()
    failed_layer = 0
    for check in CHECKS:
        if scope not in (None, check.scope) or 0 < failed_layer < check.layer:
            continue
        for remark in check.function(evidence):
            if isinstance(remark, CutOff):
                checked.cut_off += remark.runs
            elif isinstance(remark, GaveUp):
                if remark not in checked.gave_up:
                    checked.gave_up.append(remark)
            else:
                failed_layer = failed_layer or check.layer
                if all(remark.key != earlier.key for earlier in checked.symptoms):
                    checked.symptoms.append(remark)
    return checked
