"""Set-up for a command: runs it plainly, finds the process that uses ORT, and sees how much of it can be controlled."""

import dataclasses
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence

from ortstress.checks.command import status_words
from ortstress.engine.command.histories import names_of
from ortstress.engine.command.processes import Cut, Ending
from ortstress.engine.command.runner import CommandRunner
from ortstress.engine.command.runtimes import has_ort_inside, runtime_of
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.errors import CannotRun, Unavailable
from ortstress.model.command import CommandPlan, CommandRecord
from ortstress.model.plan import Build, Plan, ProcessPlan
from ortstress.model.steps import EXEC
from ortstress.model.trial import Schedule, Step, Thread, Trial
from ortstress.scenario.variant import Variant
from ortstress.scheduler.binding import CoreUnavailable, open_core
from ortstress.scheduler.exchange import OrtUser
from ortstress.workers.identity import digest_of

_THREADS = (Thread("main", (Step(EXEC, ""),)),)
# The command with no preemption. The scheduler numbers its threads as they start.
UNPREEMPTED = Trial((), _THREADS, Schedule((0,)))
# A program with a race may fail a plain run by chance.
_PLAIN_RUNS = 3
# A plain run may take the budget, within these limits.
_LEAST_PLAIN_SECONDS, _MOST_PLAIN_SECONDS = 10.0, 300.0
_SHOWN_OUTPUT = 400


def prepare_command(
    runner: CommandRunner, variant: Variant, plan: CommandPlan, tell: Callable[[str], None], is_stored: bool = False
) -> Subject:
    """A plan that `is_stored` in a case keeps its normal status and the length of its Runs."""
    _require_hooks()
    tell(f"This runs `{shlex.join(plan.words)}` many times, and so repeats whatever it writes or sends.")
    most_seconds = _most_seconds(variant)
    endings = _plain_runs(runner, plan, most_seconds)
    counted = runner.processes.run_plainly(plan, most_seconds, counts_calls=True)
    users = runner.processes.exchange.users
    if not users:
        raise CannotRun(_why_unreached(runner, plan, endings[-1], counted))
    user = max(users, key=lambda each: each.runs)
    found = _plan_from(plan, user, endings, counted)
    if is_stored:
        found = dataclasses.replace(found, normal_status=plan.normal_status, run_ms=plan.run_ms)
    first = _first_trial(runner, variant, found, user)
    found, record = _plan_of(first), _record_of(first)
    if record.status == 0 and not is_stored:
        found = dataclasses.replace(found, normal_status=0)
    found = dataclasses.replace(
        found,
        may_fork=found.may_fork and _forks_behave(runner, first),
        doubt=_doubt_about(found, endings),
        gaps=tuple(_gaps_of(found, user, users)),
    )
    return _subject(variant, found, user)


def _require_hooks() -> None:
    try:
        has_hooks = open_core().sched_has_hooks()
    except CoreUnavailable as reason:
        raise CannotRun(str(reason)) from None
    if not has_hooks:
        raise Unavailable("exec needs Linux with glibc, on x86-64 or Arm")


def _most_seconds(variant: Variant) -> float:
    return min(_MOST_PLAIN_SECONDS, max(_LEAST_PLAIN_SECONDS, variant.scenario.search.budget or _MOST_PLAIN_SECONDS))


def _plain_runs(runner: CommandRunner, plan: CommandPlan, most_seconds: float) -> list[Ending]:
    endings = [runner.processes.run_plainly(plan, most_seconds)]
    while endings[-1].status not in (0, Cut.TOO_LONG) and len(endings) < _PLAIN_RUNS:
        endings.append(runner.processes.run_plainly(plan, most_seconds))
    return endings


def _why_unreached(runner: CommandRunner, plan: CommandPlan, plain: Ending, counted: Ending) -> str:
    if problem := runner.processes.exchange.problem:
        return f"the command's calls to ORT cannot be watched: {problem}"
    if has_ort_inside(shutil.which(os.path.join(plan.folder, plan.words[0])) or shutil.which(plan.words[0]) or ""):
        return "the program links ORT statically, so there is no symbol to wrap. Link it to libonnxruntime.so"
    if isinstance(counted.status, int) and counted.status:
        when = "" if plain.status == counted.status else " once ortstress's library was preloaded,"
        output = runner.processes.output().strip()[-_SHOWN_OUTPUT:]
        return f"the command {status_words(counted.status)}{when} before it reached ORT. Its output ends:\n{output}"
    return (
        "the command never reached ORT's C API: it does not use ORT, or links it statically, or clears LD_PRELOAD. "
        "It must load libonnxruntime.so. For ORT's Python package, use `ortstress run`"
    )


def _plan_from(plan: CommandPlan, user: OrtUser, endings: Sequence[Ending], counted: Ending) -> CommandPlan:
    statuses = [each.status for each in [*endings, counted] if isinstance(each.status, int)]
    runtime = runtime_of(user)
    run_ms = 1000 * user.run_seconds / max(1, user.runs + user.forked_runs)
    return dataclasses.replace(
        plan,
        executable=user.executable,
        nth=user.nth,
        library=user.library,
        only_calls=f"the program runs on {runtime}" if runtime else "",
        may_fork=not runtime and user.pid == counted.pid,
        # A crash is never normal.
        normal_status=max(0, min(statuses, key=abs)) if statuses else None,
        has_ended_normally=0 in statuses,
        plain_seconds=max(each.seconds if statuses and each.status in statuses else 0 for each in [*endings, counted]),
        # A power of four, so that the same seed mostly gives the same trials.
        run_ms=4 ** (max(1, int(run_ms)).bit_length() // 2),
    )


def _first_trial(runner: CommandRunner, variant: Variant, plan: CommandPlan, user: OrtUser) -> Outcome:
    """Under whole control if that works. Its subject has the modules that were found."""
    outcome = runner.run_unconfirmed(_subject(variant, plan, user), UNPREEMPTED)
    record, death = _record_of(outcome), outcome.history.death
    if plan.normal_status is None and not outcome.symptoms:
        raise CannotRun(
            f"the command did not end within {_most_seconds(variant):g} s, and exec needs one that does its work and "
            "exits, such as a test. If it only takes longer, raise --budget"
        )
    is_stuck = death is not None and death.kind == "hang" and not death.deadlock
    if not plan.only_calls and (record.problem or is_stuck or not (record.has_reached_ort or outcome.symptoms)):
        reason = record.problem or "the program did not get to its end"
        plan = dataclasses.replace(plan, only_calls=f"under whole control, {reason}", may_fork=False)
        return _first_trial(runner, variant, plan, user)
    if is_stuck:
        raise CannotRun("the command ends in a plain run, but made no progress once its calls to ORT were scheduled")
    if record.problem or not (record.has_reached_ort or outcome.symptoms):
        raise CannotRun(f"the command cannot be scheduled: {record.problem or 'it does not reach ORT in every run'}")
    plan = dataclasses.replace(plan, modules=runner.processes.exchange.modules)
    return dataclasses.replace(outcome, subject=_subject(variant, plan, user))


def _forks_behave(runner: CommandRunner, first: Outcome) -> bool:
    """Two of them, since the first may use up something that the program made as it started."""

    def essence(outcome: Outcome) -> object:
        return _record_of(outcome).status, [(call.thread, call.kind) for call in outcome.history.calls]

    trial = dataclasses.replace(UNPREEMPTED, from_template=True)
    forks = (runner.run_unconfirmed(first.subject, trial) for _ in range(2))
    if all(_record_of(fork).was_forked and essence(fork) == essence(first) for fork in forks):
        return True
    runner.renew(first.subject)
    return False


def _doubt_about(plan: CommandPlan, endings: Sequence[Ending]) -> str:
    for ending in endings:
        if ending.status != plan.normal_status:
            words = status_words(ending.status) if isinstance(ending.status, int) else "did not end"
            return f"a plain run {words}, and no trial did the same. Raise --budget"
    return ""


def _gaps_of(plan: CommandPlan, user: OrtUser, users: Sequence[OrtUser]) -> Iterator[tuple[str, str]]:
    if plan.only_calls:
        yield (
            "calls_only",
            f"Threads were scheduled only at and inside ORT's calls, since {plan.only_calls}. A race in the program's "
            "own code with no such call in its window would be missed.",
        )
    if len(users) > 1 or user.forked_runs:
        yield (
            "other_processes",
            f"Several processes of the command used ORT, and only one {os.path.basename(user.executable)} was "
            "scheduled and checked. Give each its own `ortstress exec`.",
        )
    if plan.normal_status:
        yield (
            "status_not_zero",
            f"Plain runs exit with {plan.normal_status}, so that status was taken as normal. If it means that the "
            "program failed, mend that first.",
        )


def _subject(variant: Variant, plan: CommandPlan, user: OrtUser) -> Subject:
    control = "calls" if plan.only_calls else "instructions"
    build = Build(
        version=user.version,
        library=os.path.basename(user.library),
        identity=digest_of([path for path in plan.modules if os.path.isfile(path)], control),
        info=f"loaded by {os.path.basename(user.executable)}",
        providers=(),
        python="",
        control=control,
        control_note=plan.only_calls,
        modules=names_of(plan.modules),
        orders_memory_weakly=bool(open_core().sched_orders_memory_weakly()),
    )
    return Subject(variant, Plan(ProcessPlan(), {}, command=plan), build, _THREADS, {}, {}, {}, 0.0)


def _plan_of(outcome: Outcome) -> CommandPlan:
    assert outcome.subject.plan.command is not None
    return outcome.subject.plan.command


def _record_of(outcome: Outcome) -> CommandRecord:
    assert outcome.history.command is not None
    return outcome.history.command
