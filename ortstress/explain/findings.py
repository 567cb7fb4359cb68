"""A finding while a run is under way: the trials that show it, and the words for one of them."""

from dataclasses import dataclass, field

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding
from ortstress.engine.subject import Subject
from ortstress.explain.command import describe_command
from ortstress.explain.contract import classify
from ortstress.explain.interleaving import interleaving_of
from ortstress.explain.shrink import size_of
from ortstress.model.audit import Target
from ortstress.model.sites import is_native
from ortstress.model.trial import Mode, Position, Trial

_MAX_STDERR_CHARACTERS = 20_000


@dataclass
class Entry:
    finding: Finding
    key: tuple[str, str]
    # By variant: the trial that shows it best.
    samples: dict[str, Outcome] = field(default_factory=dict)

    @property
    def best(self) -> Outcome:
        return min(self.samples.values(), key=preference)


@dataclass(frozen=True)
class Provenance:
    """Where the data of an explained trial came from. Its own subject may have a cut model, or other inputs."""

    # As the user gave it.
    subject: Subject
    # The sessions in which the fault did not show on generated inputs.
    needing_requests: set[str] = field(default_factory=set)


def preference(outcome: Outcome) -> tuple[object, ...]:
    """Controlled before free-running, then small before large. The text breaks ties alike for any -j."""
    trial = outcome.trial
    # A fault that needs no preemption is better told without one, and any other by the write that it races.
    is_blind = bool(trial.schedule and trial.schedule.preemptions) and raced_write(trial) is None
    is_left_to_chance = trial.schedule is None and (trial.mode is not Mode.SERIAL or outcome.subject.plan.uses_pool)
    flaws = (
        is_left_to_chance,
        bool(outcome.history.control_losses),
        stops_beneath_code(outcome.subject, trial),
        is_blind,
    )
    return *flaws, size_of(trial), repr(trial.schedule)


def stops_beneath_code(subject: Subject, trial: Trial) -> bool:
    """A reader with a fault in their own Python needs a line of it, and a stop inside ORT would seem to blame ORT."""
    preemptions = trial.schedule.preemptions if trial.schedule else ()
    return subject.plan.code is not None and any(is_native(each.at.address or each.at.site) for each in preemptions)


def raced_write(trial: Trial) -> Target | None:
    """A trial that has been shrunk keeps its target, also when it no longer stops there."""
    if trial.schedule and any(each.at != Position() for each in trial.schedule.preemptions):
        return trial.target
    return None


def describe(finding: Finding, outcome: Outcome, symptom: Symptom) -> None:
    """Make the finding tell of this trial."""
    trial, subject = outcome.trial, outcome.subject
    finding.message = symptom.message
    finding.control = subject.build.control if trial.schedule else "none"
    finding.threads, finding.steps, finding.preemptions = size_of(trial)[:3]
    if subject.plan.command is not None:
        describe_command(finding, outcome, symptom)
    else:
        finding.contract, finding.contract_reason = classify(subject.plan, trial, *symptom.key)
        finding.interleaving = interleaving_of(outcome, symptom)
    finding.stderr = outcome.history.stderr[:_MAX_STDERR_CHARACTERS]
    if outcome.history.code is not None:
        finding.stderr += outcome.history.code.tracebacks
