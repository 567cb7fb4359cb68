"""`ortstress replay`: runs a case again, and states how often it failed."""

import dataclasses
from collections.abc import Callable, Sequence

from ortstress.campaign.events import Finished, Progressed
from ortstress.campaign.tally import Tally
from ortstress.cases.record import OpenedCase
from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Report
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.explain.findings import describe
from ortstress.model.trial import Mode, Trial
from ortstress.search.hunt import Catch, Reproducer, narrowed_to

_TRIES = {
    # These fail every time or not at all, so a few tries settle it.
    Mode.CONTROLLED: 20,
    Mode.SERIAL: 20,
    # Free threads may fail once in a hundred.
    Mode.FREE: 300,
    # Each of these makes thousands of calls.
    Mode.LEAK: 3,
    Mode.LOAD: 1,
}


def same_fault(case: OpenedCase, exactly: bool) -> Callable[[Symptom], bool]:
    """Another build has other words and addresses, and one corruption may end in any crash.

    A case has no cause for an error that names a path. Release 0.1.0 stored none for a hang.
    """
    kind, cause = case.record.finding.kind, case.record.cause
    by_kind = kind == "crash" or not cause or (not exactly and kind in ("run_error", "hang"))
    return lambda symptom: symptom.kind == kind and (by_kind or symptom.cause == cause)


def has_diverged(outcome: Outcome) -> bool:
    """Whether a preemption of its schedule never took place. A trial that died cannot say."""
    schedule, history = outcome.trial.schedule, outcome.history
    if schedule is None or history.death is not None:
        return False
    return len({switch.preemption for switch in history.switches}) < len(schedule.preemptions)


class Replay:
    """A job for a supervisor. `from_report` is the case's path as the report should give it."""

    workers = 1

    def __init__(self, case: OpenedCase, tally: Tally, from_report: str, times: int | None, seconds: float) -> None:
        self.tally = tally
        self._case = case
        self._from_report = from_report
        self._times = times
        self._seconds = seconds
        self._catch = Catch()
        self._symptom: Symptom | None = None
        self._other_kinds: dict[str, None] = {}
        # Of the tries of the stored schedule: those that did not follow it.
        self._diverged = 0
        # Why a check could not judge a try, if one could not.
        self._gave_up = ""

    def progress(self) -> Progressed:
        return self.tally.progress("replaying")

    def perform(self, runners: Sequence[Runner]) -> None:
        record = self._case.record
        subject = self._case.prepare(runners[0], self.tally.note)
        self.tally.begin([subject], self._seconds)
        is_same_build = subject.build.identity == record.ort.identity
        is_target_fault = same_fault(self._case, is_same_build)
        reproducer = Reproducer(runners[0], is_target_fault, lambda outcome: self._count(outcome, is_target_fault))
        if not is_same_build:
            self.tally.note(
                f"This case is from another build: ORT {record.ort.version} ({record.ort.identity}), "
                f"and here is {subject.build.version} ({subject.build.identity})."
            )
        if is_same_build or record.trial.schedule is None:
            self._catch = self._repeat(reproducer, subject, record.trial)
        else:
            self.tally.note("Its schedule points into that binary, so the same program is searched again.")
            self._catch = self._search_again(reproducer, subject)
        if self._catch.outcome is not None:
            self._symptom = reproducer.target_fault_in(self._catch.outcome)
        if self._other_kinds:
            self.tally.note(f"Also seen, and not this case's fault: {', '.join(self._other_kinds)}.")

    def _search_again(self, reproducer: Reproducer, subject: Subject) -> Catch:
        found = reproducer.search([narrowed_to(subject, self._case.record.trial)], "auto", self._seconds)
        if found.outcome is None:
            return found
        measured = self._repeat(reproducer, subject, found.outcome.trial.without_survey())
        return Catch(measured.rate, measured.outcome or found.outcome)

    def _repeat(self, reproducer: Reproducer, subject: Subject, trial: Trial) -> Catch:
        # A new process for each try, unless it would have to load a large model or heavy imports again.
        renew = bool(subject.plan.sessions) and not subject.is_large
        if self._times:
            return reproducer.repeat(subject, trial, self._times, float("inf"), renew=renew)
        return reproducer.repeat(subject, trial, _TRIES[trial.mode], self._seconds / 2, renew=renew)

    def _count(self, outcome: Outcome, is_target_fault: Callable[[Symptom], bool]) -> None:
        self._other_kinds |= {symptom.kind: None for symptom in outcome.symptoms if not is_target_fault(symptom)}
        if outcome.trial is self._case.record.trial and has_diverged(outcome):
            self._diverged += 1
        if outcome.gave_up:
            self._gave_up = outcome.gave_up[0].message
        self.tally.count(dataclasses.replace(outcome, symptoms=[]), "replay")

    def conclude(self, unfinished: str = "") -> Finished:
        report = self.tally.report(unfinished)
        # A replay asks one question, and claims no coverage.
        report.gaps, report.leads = [], []
        if unfinished:
            return Finished(report, [])
        recorded, catch = self._case.record.finding, self._catch
        finding = Finding(recorded.kind, recorded.message, count=catch.rate.hits, replay=catch.rate)
        finding.case, finding.needs, finding.undetermined = self._from_report, recorded.needs, recorded.undetermined
        finding.node, finding.op_type = recorded.node, recorded.op_type
        report.findings = [finding]
        if catch.outcome is None or self._symptom is None:
            report.verdict, report.reason = self._without_a_hit(report)
            return Finished(report, [(None, self.tally.busiest)] if self.tally.busiest else [])
        describe(finding, catch.outcome, self._symptom)
        finding.shared, finding.crashed_in = recorded.shared, recorded.crashed_in
        report.verdict, report.reason = "fail", f"reproduced in {catch.rate} tries"
        return Finished(report, [(finding, catch.outcome)])

    def _without_a_hit(self, report: Report) -> tuple[str, str]:
        record, tries = self._case.record, self._catch.rate.tries
        counted = f"{tries:,} {'try' if tries == 1 else 'tries'}"
        if self._case.missing:
            return "inconclusive", f"not reproduced in {counted}. {self._case.what_is_missing}"
        if self._diverged == tries:
            return "inconclusive", (
                f"the replay diverged: in {counted} the schedule never fired, since no thread came to where it "
                f"stops one. The case or its code has changed. To search again: ortstress run on its scenario.yaml"
            )
        reason = f"not reproduced in {counted}"
        if self._diverged:
            reason += f", of which {self._diverged:,} diverged from the schedule"
        if record.trial.mode is Mode.LEAK and self._gave_up:
            return "inconclusive", f"{reason}; {self._gave_up}"
        # A schedule, a search and a look at memory are their own evidence. Free threads must have overlapped.
        needs_overlap = record.trial.mode in (Mode.FREE, Mode.LOAD) and record.finding.threads > 1
        if needs_overlap and report.verdict != "pass":
            return "inconclusive", f"{reason}; {report.reason}"
        return "pass", reason
