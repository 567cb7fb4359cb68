"""`ortstress replay`: runs a case again, and states how often it failed."""

import dataclasses
from collections.abc import Callable

from ortstress.campaign.supervisor import Supervisor
from ortstress.cases.record import OpenedCase
from ortstress.checks.evidence import Symptom
from ortstress.data.trial import Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.prepare import Preparer
from ortstress.engine.results import Finding, Report
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.explain.findings import describe
from ortstress.search.hunt import Catch, Hunter, narrowed_to

_TRIES, _UNSTEADY_TRIES = 20, 300


def same_fault(case: OpenedCase, exactly: bool) -> Callable[[Symptom], bool]:
    """Another build words its errors differently, and one corruption may end in any crash."""
    kind, cause = case.record.finding.kind, case.record.cause
    by_kind = kind == "crash" or (not exactly and kind == "run_error")
    return lambda symptom: symptom.kind == kind and (by_kind or symptom.cause == cause)


class Replay:
    def __init__(
        self, supervisor: Supervisor, case: OpenedCase, from_report: str, times: int | None, seconds: float
    ) -> None:
        self._from_report = from_report
        self._supervisor = supervisor
        self._case = case
        self._times = times
        self._seconds = seconds
        self._others: dict[str, None] = {}

    async def __call__(self) -> Report:
        runner = self._supervisor.new_runner()
        return (await self._supervisor.on_threads(lambda: self._replay(runner)))[0]

    def _replay(self, runner: Runner) -> Report:
        case, tally = self._case, self._supervisor.tally
        subject = case.prepare(Preparer(runner, tally.note))
        self._supervisor.begin([subject], self._seconds)
        self._supervisor.activity = "replaying"
        same_build = subject.build.identity == case.record.ort.identity
        hunter = Hunter(runner, same_fault(case, same_build), lambda outcome: self._count(hunter, outcome))
        trial: Trial | None = case.record.trial
        catch = Catch()
        if not same_build:
            recorded, here = case.record.ort, subject.build
            again = " Its schedule points into that binary, so the same program is searched again."
            tally.note(
                f"This case is from another build: ORT {recorded.version} ({recorded.identity}), "
                f"and here is {here.version} ({here.identity}).{again * bool(case.record.trial.schedule)}"
            )
        if not same_build and case.record.trial.schedule:
            catch = hunter.search([narrowed_to(subject, case.record.trial)], "auto", self._seconds)
            trial = dataclasses.replace(catch.outcome.trial, survey=False) if catch.outcome else None
        if trial is not None:
            measured = self._repeat(hunter, subject, trial)
            catch = Catch(measured.rate, measured.outcome or catch.outcome)
        return self._report(hunter, catch)

    def _repeat(self, hunter: Hunter, subject: Subject, trial: Trial) -> Catch:
        usual = 1 if trial.load else _TRIES if trial.schedule else _UNSTEADY_TRIES
        seconds = float("inf") if self._times else self._seconds / 2
        return hunter.repeat(subject, trial, self._times or usual, seconds, renew=not subject.is_large)

    def _count(self, hunter: Hunter, outcome: Outcome) -> None:
        self._others |= {f"{s.kind}": None for s in outcome.symptoms if not hunter.is_quarry(s)}
        self._supervisor.tally.count(dataclasses.replace(outcome, symptoms=[]), "replay")

    def _report(self, hunter: Hunter, catch: Catch) -> Report:
        tally, recorded = self._supervisor.tally, self._case.record.finding
        if self._others:
            tally.note(f"Also seen, and not this case's fault: {', '.join(self._others)}.")
        finding = Finding(recorded.kind, recorded.message, count=catch.rate.hits, replay=catch.rate)
        finding.case, finding.needs, finding.undetermined = (
            self._from_report,
            recorded.needs,
            recorded.undetermined,
        )
        report = tally.conclude()
        report.findings = [finding]
        symptom = catch.outcome and hunter.quarry_in(catch.outcome)
        if catch.outcome and symptom:
            describe(finding, catch.outcome, symptom)
            self._supervisor.shown[id(finding)] = catch.outcome
            report.verdict, report.reason = "fail", f"reproduced in {catch.rate} tries"
        else:
            # A schedule, or a search, is its own evidence; free threads must have overlapped.
            is_evidence = report.verdict == "pass" or self._case.record.trial.schedule or recorded.threads < 2
            report.verdict = "pass" if is_evidence else report.verdict
            report.reason = f"not reproduced in {catch.rate.tries} tries" + (
                "" if is_evidence else f"; {report.reason}"
            )
        return report
