"""Turns a failing trial into the smallest and steadiest one that fails in the same way."""

import dataclasses
import itertools
import math
import time

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Rate
from ortstress.engine.subject import Subject
from ortstress.explain.findings import raced_write, stops_beneath_code
from ortstress.explain.shrink import shrink, size_of
from ortstress.model.sites import PYTHON_MODULE, module_of
from ortstress.model.trial import Mode, Schedule, Trial
from ortstress.search.hunt import Catch, Reproducer, narrowed_to
from ortstress.search.rounds import along_walk

# Tries that measure a rate: a few to begin with, more for the figure in the report, and many for a rare failure.
_FIRST_TRIES = 5
_TRIES = 20
_UNSTEADY_TRIES = 200
# For a test, whose whole time counts.
_BRIEF_TRIES = 3
# The search begins with an audit, which takes about this long.
_LEAST_SEARCH_SECONDS = 2.0
# Two threads, three steps, one preemption: a fresh search of the pairs would find nothing smaller.
_AS_SMALL_AS_A_PAIR = (2, 3, 1)
# A search puts no more than this in most of its schedules.
_FEW_PREEMPTIONS = 3
_TRIALS_TO_FIND_AGAIN = 20
_TRIES_TO_SHRINK = 40
_MOST_SECONDS = 120.0


class Refiner:
    def __init__(self, reproducer: Reproducer, subject: Subject, seconds: float, is_brief: bool = False) -> None:
        self._first_count, self._count = (1, _BRIEF_TRIES) if is_brief else (_FIRST_TRIES, _TRIES)
        self._reproducer = reproducer
        self._subject = subject
        self._seconds = seconds

    def refine(self, trial: Trial) -> Catch:
        trial = trial.without_survey()
        if trial.mode is Mode.LEAK:
            # It confirms itself, over seconds.
            return self._measure(trial, 0, tries=1)
        if self._subject.plan.code and self._subject.is_large and self._subject.variant.scenario.search.budget is None:
            trial = self._given_enough_time(trial)
        catch, is_affordable = self._first_tries(trial)
        # A worker's first try at the user's code also runs its serial orders, which it then keeps.
        if not is_affordable and catch.outcome and catch.outcome.history.code and not self._subject.plan.sessions:
            catch, is_affordable = self._first_tries(trial)
        return self._improve(trial, catch) if is_affordable else catch

    def _given_enough_time(self, trial: Trial) -> Trial:
        """With no budget to keep, slow code gets the tries that it takes to stop it at a line and to shrink that."""
        if trial.schedule is None:
            narrowed = narrowed_to(self._subject, trial)
            found = self._reproducer.search([narrowed], "shared_state", math.inf, trials=_TRIALS_TO_FIND_AGAIN).outcome
            trial = found.trial.without_survey() if found else trial
        began = time.monotonic()
        self._reproducer.attempt(self._subject, trial)
        needed = _TRIES_TO_SHRINK * (time.monotonic() - began)
        self._seconds = max(self._seconds, min(needed, _MOST_SECONDS))
        return trial

    def _first_tries(self, trial: Trial) -> tuple[Catch, bool]:
        """And whether more can be afforded. If one overran the allowance, they would only overrun it further."""
        began = time.monotonic()
        catch = self._measure(trial, 0.1, self._first_count)
        return catch, (time.monotonic() - began) / catch.rate.tries < self._seconds / 4

    def _measure(self, trial: Trial, share: float, tries: int) -> Catch:
        # Code with no session is imported anew for each trial anyway, and a new worker may take seconds.
        if self._subject.plan.sessions or not self._subject.plan.code:
            self._reproducer.runner.renew(self._subject)
        return self._reproducer.repeat(self._subject, trial, tries, self._seconds * share)

    def _improve(self, original: Trial, first: Catch) -> Catch:
        trial, rate = original, first.rate
        if trial.schedule is None or rate.hits < rate.tries:
            trial, rate = self._under_control(trial, rate) or (trial, rate)
        if stops_beneath_code(self._subject, trial):
            trial, rate = self._under_control(trial, rate, "shared_state") or (trial, rate)
        if rate.hits:
            trial = self._shrunk(self._pinned(trial), rate)
        # A search would find the same write again.
        if (
            trial.schedule
            and not raced_write(trial)
            and any(size > most for size, most in zip(size_of(trial), _AS_SMALL_AS_A_PAIR, strict=False))
        ):
            # A lockstep would only be found again.
            most = max(_FEW_PREEMPTIONS, len(trial.schedule.preemptions))
            smaller = self._under_control(trial, rate, most_preemptions=most)
            trial = min(trial, self._shrunk(*smaller), key=size_of) if smaller else trial
        catch = self._measure(trial, 0.2, self._count if rate.hits == rate.tries else _UNSTEADY_TRIES)
        if trial != original and catch.rate.hits < catch.rate.tries:
            # Smaller is no gain if it fails far less often.
            again = self._measure(original, 0.1, _UNSTEADY_TRIES)
            if share_of(again.rate) > 2 * share_of(catch.rate) or not catch.outcome:
                return again
        return catch

    def _under_control(
        self, trial: Trial, to_beat: Rate, strategy: str = "explore", most_preemptions: float = math.inf
    ) -> tuple[Trial, Rate] | None:
        """A schedule that shows the same fault every time, or failing that, more often than `to_beat`."""
        schedule = Schedule(tuple(range(len(trial.threads))))
        in_order = dataclasses.replace(trial, schedule=schedule, from_template=self._subject.suits_template)
        unpreempted = self._reproducer.repeat(self._subject, in_order, 1, 0).outcome
        seconds = max(_LEAST_SEARCH_SECONDS, self._seconds * 0.3)
        searched = self._reproducer.sightings([narrowed_to(self._subject, trial)], strategy, seconds)
        best = None
        for found in itertools.chain([unpreempted] if unpreempted else [], searched):
            if found.trial.schedule and len(found.trial.schedule.preemptions) > most_preemptions:
                continue
            threads = tuple(dataclasses.replace(thread, delay_us=0) for thread in found.trial.threads)
            candidate = self._pinned(dataclasses.replace(found.trial.without_survey(), threads=threads))
            rate = self._reproducer.repeat(self._subject, candidate, _FIRST_TRIES, self._seconds * 0.1).rate
            if rate.hits == rate.tries:
                return candidate, rate
            if share_of(rate) > share_of(to_beat):
                best, to_beat = (candidate, rate), rate
        return best

    def _pinned(self, trial: Trial) -> Trial:
        """Counts of instructions drift with hash tables and heap layout. Addresses do not."""
        schedule = trial.schedule
        if schedule is None or not any(p.at.instructions and not p.at.address for p in schedule.preemptions):
            return trial
        survey = self._reproducer.attempt(self._subject, dataclasses.replace(trial, survey=True))
        preemptions = list(schedule.preemptions)
        for switch in survey.history.switches:
            old = preemptions[switch.preemption]
            if not old.at.address and len(switch.walk) > old.at.instructions:
                preemptions[switch.preemption] = dataclasses.replace(old, at=along_walk(old.at, switch.walk)[-1])
        pinned = dataclasses.replace(trial, schedule=dataclasses.replace(schedule, preemptions=tuple(preemptions)))
        return pinned if self._reproducer.repeat(self._subject, pinned, 1, 0).outcome else trial

    def _shrunk(self, trial: Trial, rate: Rate) -> Trial:
        deadline = time.monotonic() + self._seconds * 0.3
        steady = rate.hits == rate.tries
        is_exact = steady and trial.schedule is not None and not has_free_pool(self._subject, trial)
        tries = 1 if is_exact else 3 if steady else min(10, math.ceil(2 / share_of(rate)))

        def fails(candidate: Trial) -> bool:
            results = (
                self._reproducer.target_fault_in(self._reproducer.attempt(self._subject, candidate))
                for _ in range(tries)
            )
            return all(results) if steady else any(results)

        return shrink(trial, fails, lambda: time.monotonic() > deadline)


def is_least_race(outcome: Outcome) -> bool:
    """Two calls, one of them stopped at a line. Any part of that is a serial run, and those have been compared."""
    trial, history = outcome.trial, outcome.history
    if trial.schedule is None or history.code is None or history.started:
        return False
    stops = trial.schedule.preemptions
    is_at_a_line = len(stops) == 1 and module_of(stops[0].at.site) == PYTHON_MODULE and not stops[0].timeouts
    return is_at_a_line and len(trial.threads) == len(trial.steps) == 2


def has_free_pool(subject: Subject, trial: Trial) -> bool:
    return subject.plan.uses_pool and not trial.is_forked


def share_of(rate: Rate) -> float:
    return rate.hits / max(1, rate.tries)
