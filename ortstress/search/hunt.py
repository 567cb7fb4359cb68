"""Looks for one particular fault: to measure its rate, or to find it again."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Rate
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.model.trial import Trial
from ortstress.search.portfolio import Portfolio, make_searchers


@dataclass
class Catch:
    rate: Rate = field(default_factory=Rate)
    # The first trial that showed the fault.
    outcome: Outcome | None = None


@dataclass
class Reproducer:
    runner: Runner
    is_target_fault: Callable[[Symptom], bool]
    on_outcome: Callable[[Outcome], None] = lambda outcome: None

    def target_fault_in(self, outcome: Outcome) -> Symptom | None:
        return next(filter(self.is_target_fault, outcome.symptoms), None)

    def attempt(self, subject: Subject, trial: Trial, catch: Catch | None = None) -> Outcome:
        return self._count(self.runner.run(subject, trial), catch)

    def _count(self, outcome: Outcome, catch: Catch | None) -> Outcome:
        self.on_outcome(outcome)
        if catch is not None:
            catch.rate.tries += 1
            if self.target_fault_in(outcome):
                catch.rate.hits += 1
                catch.outcome = catch.outcome or outcome
        return outcome

    def repeat(
        self, subject: Subject, trial: Trial, tries: int, seconds: float, hits: int = 0, renew: bool = False
    ) -> Catch:
        """At least one try. Stops early after `seconds`, or after that many `hits`."""
        catch, deadline = Catch(), time.monotonic() + seconds
        while True:
            if renew:
                self.runner.renew(subject)
            self.attempt(subject, trial, catch)
            if catch.rate.tries >= tries or time.monotonic() >= deadline or 0 < hits <= catch.rate.hits:
                return catch

    def search(
        self,
        subjects: Sequence[Subject],
        strategy: str | None,
        seconds: float,
        hits: int = 1,
        trials: int | None = None,
    ) -> Catch:
        catch = Catch()
        for _ in self.sightings(subjects, strategy, seconds, trials, catch):
            if catch.rate.hits >= hits:
                break
        return catch

    def sightings(
        self,
        subjects: Sequence[Subject],
        strategy: str | None,
        seconds: float,
        trials: int | None = None,
        catch: Catch | None = None,
    ) -> Iterator[Outcome]:
        deadline = time.monotonic() + seconds
        for _, outcome in Portfolio(make_searchers(subjects, strategy, 1, trials)).outcomes(self.runner.run_some):
            self._count(outcome, catch)
            if self.target_fault_in(outcome):
                yield outcome
            if time.monotonic() >= deadline:
                return


def narrowed_to(subject: Subject, trial: Trial) -> Subject:
    """The subject with this trial's program in place of the scenario's."""
    return dataclasses.replace(
        subject, threads=tuple(t for t in trial.threads if t.steps), only_sessions=trial.sessions
    )
