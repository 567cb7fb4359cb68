"""Judges a run: a failure, a pass, or too little evidence for either."""

from collections.abc import Sequence
from dataclasses import dataclass

from ortstress.campaign.advice import COMMAND, Advice, Caller
from ortstress.engine.results import LoadResult, Report, VariantResult
from ortstress.engine.subject import Subject
from ortstress.model.command import CommandPlan
from ortstress.text import plural

# The first two have no preemption.
_LEAST_TRIALS_OF_A_COMMAND = 3


@dataclass(frozen=True)
class Policy:
    # Known findings fail too.
    strict: bool = False
    # A pass with gaps exits with 3.
    fail_on_gaps: bool = False
    # Whose settings the advice names.
    caller: Caller = COMMAND


def judge(report: Report, doubt: str) -> tuple[str, str]:
    """The verdict and its reason. `doubt` says why a run with no failure still cannot pass."""
    failing = sum(map(report.fails, report.findings))
    if failing:
        return "fail", plural(failing, "finding")
    if doubt:
        return "inconclusive", doubt
    if report.findings:
        return "pass", f"no finding beyond the {len(report.findings)} known"
    search = report.search
    depth = f"with up to {plural(search.preemptions, 'preemption')}"
    if search.complete:
        return "pass", f"all {plural(search.schedules, 'schedule')} {depth}"
    if search.schedules:
        return "pass", f"no finding in a sample of {plural(search.schedules, 'schedule')} {depth}"
    return "pass", "no finding"


def doubt_about(
    subject: Subject, result: VariantResult, loads: Sequence[LoadResult], has_died: bool, advice: Advice
) -> str:
    """Why this variant has shown too little for a pass, if it has."""
    label, load = subject.variant.label, subject.variant.scenario.load
    where = f" for {label}" if label else ""
    if not result.trials:
        return f"no trial ran{where}. {advice.more_trials}"
    if subject.plan.command is not None:
        return _doubt_about_command(subject.plan.command, result, advice)
    if has_died:
        # A trial that dies leaves no counts behind, but a known crash is what that variant has to show.
        return ""
    if load and not result.runs and (subject.makes_runs or subject.variant.scenario.code):
        return f"the load made no run{where}: raise its duration or its rate"
    if subject.makes_runs and not result.runs:
        return f"nothing ran{where}: no trial reached a run. {advice.more_trials}"
    if not _has_work(subject):
        return f"nothing ran{where}: no step runs a model. Add a `run` step"
    is_unmeasured = any(each.variant == label and each.memory_growth_mb is None for each in loads)
    if load and load.thresholds.max_memory_growth_mb is not None and is_unmeasured:
        return f"memory growth was not measured{where}: it takes two seconds, or four windows if they rotate"
    if subject.is_concurrent and not result.overlapped_calls:
        return f"no calls overlapped{where}, so nothing was shown about concurrency"
    return ""


def _doubt_about_command(plan: CommandPlan, result: VariantResult, advice: Advice) -> str:
    if plan.doubt:
        return plan.doubt
    if not result.runs:
        return "no trial reached a Run, so nothing was shown about the program's use of ORT"
    if result.most_threads < 2:
        who = "only one thread called ORT" if plan.only_calls else "the program started no thread"
        return f"{who}, so nothing was shown about concurrency"
    if result.trials < _LEAST_TRIALS_OF_A_COMMAND:
        return f"too few trials ran for any thread to be held. {advice.more_trials}"
    return ""


def _has_work(subject: Subject) -> bool:
    """Sessions that come and go, and windows that race, are worth a verdict even with no run."""
    actions = [step.action for thread in subject.threads for step in thread.steps]
    if any(action.runs or action.calls_code or action.changes_lifetime for action in actions):
        return True
    return subject.is_concurrent and any(action.profiles for action in actions)
