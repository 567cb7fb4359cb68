"""A command keeps to what ORT's header allows, and ends as a plain run of it does."""

import signal
from collections.abc import Iterator

from ortstress.checks.death import symptom_of_death
from ortstress.checks.evidence import Evidence, GaveUp, Remark, Symptom
from ortstress.model.command import CommandPlan, CommandRecord, Misuse, Rule, Side
from ortstress.model.history import Death
from ortstress.model.trial import Trial

_OBJECTS = {
    "Session": "a session",
    "Value": "a value",
    "IoBinding": "a binding",
    "RunOptions": "a set of run options",
    "Env": "the environment",
}
_UNFINISHED = (
    "a trial was ended while it was still at work, or waited for a socket or another process, so it is unknown "
    "whether it hangs. Give its waits timeouts, or give it less to do."
)


def status_words(status: int) -> str:
    return f"exited with {status}" if status >= 0 else f"died of signal {-status} ({signal.strsignal(-status)})"


def check_command(evidence: Evidence) -> Iterator[Remark]:
    record, plan = evidence.history.command, evidence.plan.command
    if record is not None and plan is not None:
        yield from _ending(evidence, plan, record)
        yield from _doubts(evidence, record)


def _ending(evidence: Evidence, plan: CommandPlan, record: CommandRecord) -> Iterator[Remark]:
    """A program that finds a thread too slow may exit or abort. It may not misuse ORT otherwise, crash or hang."""
    death = evidence.history.death
    if record.misuse is not None:
        if not (record.may_give_up and record.misuse.rule is Rule.EXIT_IN_RUN):
            yield _misuse(record.misuse, evidence.trial)
    elif death is not None and _is_undecided(plan, death):
        yield GaveUp("hang", _UNFINISHED)
    elif death is not None:
        if not (record.may_give_up and death.signal == "SIGABRT"):
            yield symptom_of_death(evidence, death)
    elif record.status == -signal.SIGKILL:
        yield GaveUp("command", "a trial was killed from outside, perhaps for lack of memory. Use fewer workers.")
    elif record.status is not None and record.status != (plan.normal_status or 0) and not record.may_give_up:
        message = f"the command {status_words(record.status)}, where a plain run exits with {plan.normal_status or 0}"
        yield Symptom("exit_status", "status", message)


def _is_undecided(plan: CommandPlan, death: Death) -> bool:
    """A server that waits for its first request looks like a deadlock, but for who holds what."""
    return death.waits_outside or (
        death.kind == "hang" and plan.normal_status is None and "holds" not in death.deadlock
    )


def _doubts(evidence: Evidence, record: CommandRecord) -> Iterator[GaveUp]:
    if record.problem:
        yield GaveUp("command", f"a trial could not be scheduled: {record.problem}.", "problem")
    if record.unscheduled_calls:
        problem = "a thread that was not started with pthread_create called ORT, and was checked but not scheduled."
        yield GaveUp("command", f"{problem} Start it with pthread_create or std::thread.")
    if evidence.history.outside_cut_short:
        problem = "a preempted thread went on before the others had come to rest, so a race there may be missed."
        yield GaveUp("command", f"{problem} Replace busy loops and slow peers with waits and stand-ins.")
    if not record.has_all_events:
        yield GaveUp(
            "command", "a trial made more calls than are logged, and the later ones were not raced. Make fewer."
        )


def check_audit(evidence: Evidence) -> Iterator[GaveUp]:
    record, plan = evidence.history.command, evidence.plan.command
    assert record is not None and plan is not None
    missed = "so a race there with no call in its window may be missed."
    if record.unfollowed < 0:
        yield GaveUp("audit", f"the program's own memory cannot be watched on this processor, {missed}")
    elif record.unfollowed or not record.has_all_events:
        problem = "some of the program's loops were too long to follow instruction by instruction,"
        yield GaveUp("audit", f"{problem} {missed} Give it smaller inputs, or build it with optimization.")
    elif record.status != plan.normal_status and not record.may_give_up and not evidence.history.switches:
        yield GaveUp("audit", f"the program did not get to its usual end while its memory was watched, {missed}")


def _misuse(misuse: Misuse, trial: Trial) -> Symptom:
    def who(side: Side) -> str:
        return trial.thread_name(side.thread) if side.thread >= 0 else "an unscheduled thread"

    later, earlier = misuse.later, misuse.earlier
    calls = f"{who(later)} called {later.function} during {earlier.function} in {who(earlier)}"
    match misuse.rule:
        case Rule.RELEASED_IN_USE:
            cause, message = later.function, f"{_object(later)} was released while in use: {calls}"
        case Rule.USED_AFTER_RELEASE:
            calls = f"{who(later)} called {later.function} after {earlier.function} in {who(earlier)}"
            cause, message = earlier.function, f"{_object(earlier)} was used after it was released: {calls}"
        case Rule.SHARED_BINDING:
            cause, message = "binding", f"a binding is shared by overlapping calls: {calls}"
        case Rule.SHARED_BUFFER:
            cause, message = "buffer", f"an output buffer is shared by overlapping runs: {calls}"
        case Rule.INPUT_CHANGED:
            cause, message = "input", f"an input was changed during {later.function} in {who(later)}"
        case Rule.EXIT_IN_RUN:
            cause, message = "exit", f"{who(later)} began to exit during {earlier.function} in {who(earlier)}"
    return Symptom("misuse", cause, message, later.thread)


def _object(release: Side) -> str:
    kind = release.function.removeprefix("Release")
    return _OBJECTS.get(kind, f"an Ort{kind}")
