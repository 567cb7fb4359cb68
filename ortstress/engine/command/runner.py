"""Runs the trials of a command, and checks them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ortstress.checks import Checked, check_all
from ortstress.checks.command import check_audit, status_words
from ortstress.checks.evidence import Evidence, GaveUp
from ortstress.checks.overlap import overlapping_calls
from ortstress.engine.command.histories import history_of
from ortstress.engine.command.processes import Processes
from ortstress.engine.outcome import Outcome
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.subject import Subject
from ortstress.errors import CannotRun
from ortstress.model.journal import Journal
from ortstress.model.trial import Trial

# So many plain runs in a row must fail as a trial did, before the trial is taken to be innocent.
_CONTROL_RUNS = 5
_FORKS_DIFFER = (
    "A trial went otherwise in a fork of the program than in a new process, so from here each trial starts the "
    "program anew."
)
_COPIES_COLLIDE = (
    "A trial failed only while other copies of the command ran, as when they share a file or a port. From here one "
    "copy runs at a time."
)


class Crew:
    """Makes the runners of one command, and holds what they learn together."""

    def __init__(self) -> None:
        self.size = 0
        self.may_fork = True
        self.may_overlap = True
        # The symptoms that have come again in a new process, with no other copy of the command running.
        self.confirmed: set[tuple[str, str]] = set()
        self._changed = threading.Condition()
        self._running = self._waiting_to_be_alone = 0

    def new_runner(
        self,
        python: str,
        scratch: Path,
        stop: threading.Event,
        tell: Callable[[str], None],
        before_batch: Callable[[Subject, Sequence[Trial]], None] = lambda subject, trials: None,
    ) -> "CommandRunner":
        self.size += 1
        return CommandRunner(self, python, scratch, stop, tell, before_batch)

    @contextlib.contextmanager
    def running(self, alone: bool) -> Iterator[None]:
        alone = alone or not self.may_overlap
        with self._changed:
            self._waiting_to_be_alone += alone
            self._changed.wait_for(lambda: not (self._running if alone else self._waiting_to_be_alone))
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._waiting_to_be_alone -= alone
                self._changed.notify_all()


class CommandRunner(Runner):
    def __init__(
        self,
        crew: Crew,
        python: str,
        scratch: Path,
        stop: threading.Event,
        tell: Callable[[str], None],
        before_batch: Callable[[Subject, Sequence[Trial]], None],
    ) -> None:
        super().__init__(python, scratch, stop, tell, before_batch)
        self._crew = crew
        self._processes: Processes | None = None
        self._has_lost_control_unforked = False

    @property
    def processes(self) -> Processes:
        if self._processes is None:
            self._processes = Processes(self.scratch, self.stop)
        return self._processes

    def journal_of(self, subject: Subject, trial: Trial) -> Journal:
        return self.processes.journal

    def renew(self, subject: Subject) -> None:
        self.processes.drop_template()

    def close(self) -> None:
        if self._processes is not None:
            self._processes.close()
            self._processes = None

    def run_some(self, subject: Subject, trials: Sequence[Trial], observers: Observers | None = None) -> list[Outcome]:
        self._before_batch(subject, trials[:1])
        outcome = self._confirmed(self.run_unconfirmed(subject, trials[0]))
        self._crew.confirmed |= {symptom.key for symptom in outcome.symptoms}
        return [outcome]

    def _confirmed(self, outcome: Outcome) -> Outcome:
        """A new kind of failure counts only if it comes in a new process, with no other copy running."""
        crew, history = self._crew, outcome.history
        assert history.command is not None
        was_forked, was_in_company = history.command.was_forked, crew.size > 1 and crew.may_overlap
        is_new = any(symptom.key not in crew.confirmed for symptom in outcome.symptoms)
        # A lock that was held across the fork has an owner that the scheduler does not know.
        is_suspect = was_forked and history.control_losses > 0 and not self._has_lost_control_unforked
        again = outcome
        if is_suspect or (is_new and (was_forked or was_in_company)):
            again = self.run_unconfirmed(outcome.subject, outcome.trial, confirms=True)
            self._has_lost_control_unforked |= again.history.control_losses > 0
        if again.symptoms and is_new:
            self._rule_out_leftovers(again)
        elif is_new:
            again.gave_up.append(_unconfirmed(outcome))
        if was_forked and not again.symptoms and (is_new or (is_suspect and not again.history.control_losses)):
            crew.may_fork = False
            self.tell(_FORKS_DIFFER)
        elif is_new and not again.symptoms:
            crew.may_overlap = False
            self.tell(_COPIES_COLLIDE)
        return again

    def _rule_out_leftovers(self, outcome: Outcome) -> None:
        """An earlier run may have left a file behind, on which every later one fails."""
        plan, record, schedule = outcome.subject.plan.command, outcome.history.command, outcome.trial.schedule
        assert plan is not None and record is not None and schedule is not None
        if record.status is None or not plan.has_ended_normally:
            return
        with self._crew.running(alone=True):
            runs = (self.processes.run_plainly(plan, 1 + 10 * plan.plain_seconds) for _ in range(_CONTROL_RUNS))
            if any(ending.status != record.status for ending in runs):
                return
        unpreempted = replace(outcome.trial, schedule=replace(schedule, preemptions=()))
        if self.run_unconfirmed(outcome.subject, unpreempted, confirms=True).symptoms:
            raise CannotRun(
                f"the command passed at first, but now it has {status_words(record.status)} in each of "
                f"{_CONTROL_RUNS} plain runs. If a run leaves files behind, give each run its own"
            )

    def run_unconfirmed(self, subject: Subject, trial: Trial, confirms: bool = False) -> Outcome:
        plan, processes = subject.plan.command, self.processes
        assert plan is not None
        may_fork = trial.from_template and plan.may_fork and self._crew.may_fork and not confirms
        # A trial that finds a spin is run again, so that no schedule depends on how long that took.
        spins = -1
        while spins != (spins := processes.exchange.spins_found):
            with self._crew.running(alone=confirms):
                ending = processes.run(plan, trial, may_fork)
        history = history_of(processes.exchange, plan, trial, ending, processes.output)
        assert history.command is not None
        evidence = Evidence(subject.plan, trial, history, modules=subject.build.modules)
        # An audit is slow, which a program with limits of its own may notice. So it is not judged.
        checked = Checked(gave_up=list(check_audit(evidence))) if trial.audit else check_all(evidence)
        if not checked.symptoms:
            history.stderr = ""
        runs = 0 if trial.audit else history.command.runs
        return Outcome(
            subject, trial, history, checked.symptoms, runs, overlapping_calls(history), gave_up=checked.gave_up
        )


def _unconfirmed(outcome: Outcome) -> GaveUp:
    failure = outcome.symptoms[0].message.rstrip(".")
    problem = f"a trial failed in a fork or beside other trials, and passed alone in a new process: {failure}."
    return GaveUp(
        "command", f"{problem} If the command keeps files between runs, give each run its own.", "unconfirmed"
    )
