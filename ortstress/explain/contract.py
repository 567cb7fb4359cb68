"""Whose fault a failure is: whether its program kept to what ORT promises."""

from ortstress.model.contract import MISUSE, PROMISED, UNSPECIFIED, USER_CODE, Breach
from ortstress.model.plan import Plan
from ortstress.model.steps import KIND_OF, STEPS, EndProfiling
from ortstress.model.trial import Trial
from ortstress.workers.steps import code_of

_WEIGHTIEST_FIRST = (MISUSE, UNSPECIFIED, USER_CODE)
# By a finding's kind and cause.
_NOT_PROMISED = {
    ("trace_lost", "collision"): "ORT does not promise distinct names for one prefix",
    ("trace_incomplete", "cap"): "ORT limits a trace, and does not promise more",
}


def classify(plan: Plan, trial: Trial, kind: str, cause: str) -> tuple[str, str]:
    """One of the words of model/contract.py, and the reason. A misuse outweighs all else."""
    breaches = [*_breaches_by_finding(plan, trial, kind, cause), *_breaches_by_steps(plan, trial)]
    if not breaches:
        return PROMISED, "it uses ORT as documented"
    return min(breaches, key=lambda breach: _WEIGHTIEST_FIRST.index(breach.contract))


def _breaches_by_finding(plan: Plan, trial: Trial, kind: str, cause: str) -> list[Breach]:
    if kind == "protocol" and any(plan.sessions[name].guard != "drain" for name in trial.sessions):
        return [Breach(UNSPECIFIED, "the guard's design allows this; guard drain does not")]
    if (kind, cause) in _NOT_PROMISED:
        return [Breach(UNSPECIFIED, _NOT_PROMISED[kind, cause])]
    return []


def _breaches_by_steps(plan: Plan, trial: Trial) -> list[Breach]:
    used = {step.kind for step in trial.steps}
    if trial.rotates_windows:
        used.add(KIND_OF[EndProfiling])
    # The table's later steps are the more unusual, and so the likelier cause.
    found = (code_of(kind).breach(plan, trial) for kind in reversed(STEPS) if kind in used)
    return [breach for breach in found if breach is not None]
