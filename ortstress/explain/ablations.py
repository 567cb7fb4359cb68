"""Reruns a failure with one ingredient taken away, to say what it needs."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Rate
from ortstress.engine.subject import Subject
from ortstress.explain.shrink import without_steps
from ortstress.model.steps import KIND_OF, Run
from ortstress.model.trial import Mode, Step, Trial
from ortstress.search.hunt import Reproducer, narrowed_to

# A quiet ablation means something once this many failures were to be expected of it: about 95%.
_EXPECTED_FAILURES = 3
# A failure that comes every time is worth this much more than its time, to get those few tries.
_PATIENCE = 15
# Enough to find most races again in a program that has been shrunk.
_RESEARCH_TRIALS = 120
# A leak that is known need not be confirmed again. It gets time for a warm-up, and to show its rate.
_LEAK_SECONDS = 0.3
_LEAK_RUNS = 128
# A leak that falls below this share of its rate has stopped.
_LEAK_LEFT = 0.1


class Effect(enum.Enum):
    """Of taking one thing away."""

    STILL_FAILS = enum.auto()
    STOPS = enum.auto()
    UNDETERMINED = enum.auto()


@dataclass
class Failure:
    """A trial that shows the reproducer's quarry, and how often it does."""

    reproducer: Reproducer
    outcome: Outcome
    kind: str
    rate: Rate
    # For each ablation.
    seconds: float

    def effect_of(self, subject: Subject, trial: Trial, with_control: bool = False) -> Effect:
        """`subject` and `trial` are the failure's own, with one thing taken away.

        `with_control` is for a thing that few races need, so that a quiet search is more likely a miss.
        """
        if self.kind == "leak":
            return self._effect_on_leak(subject, trial)
        rate = self.rate
        wanted = math.ceil(_EXPECTED_FAILURES * rate.tries / rate.hits) if rate.hits else 1 << 20
        catch = self.reproducer.repeat(subject, trial, wanted, self.seconds, hits=1)
        if not catch.outcome and catch.rate.tries < wanted <= _EXPECTED_FAILURES and trial.mode is not Mode.LEAK:
            catch = self.reproducer.repeat(subject, trial, wanted, _PATIENCE * self.seconds, hits=1)
        if catch.outcome:
            return Effect.STILL_FAILS
        # Other options put the same code at other positions, so the old schedule proves little.
        if trial.schedule and trial.schedule.preemptions:
            searched = self._search(subject, trial)
            if searched.hits:
                return Effect.STILL_FAILS
            if with_control and searched.tries < _EXPECTED_FAILURES * self._trials_to_find_again:
                return Effect.UNDETERMINED
        return Effect.STOPS if catch.rate.tries >= wanted else Effect.UNDETERMINED

    @functools.cached_property
    def _trials_to_find_again(self) -> float:
        """With nothing taken away."""
        searched = self._search(self.outcome.subject, self.outcome.trial)
        return searched.tries if searched.hits else math.inf

    def _search(self, subject: Subject, trial: Trial) -> Rate:
        return self.reproducer.search(
            [narrowed_to(subject, trial)], "explore", self.seconds, trials=_RESEARCH_TRIALS
        ).rate

    def _effect_on_leak(self, subject: Subject, trial: Trial) -> Effect:
        seconds = min(trial.look.confirm_seconds, max(_LEAK_SECONDS, _LEAK_RUNS * subject.plan.run_seconds))
        look = dataclasses.replace(trial.look, confirm_seconds=seconds)
        before = self.outcome.history.memory_record
        after = self.reproducer.attempt(subject, dataclasses.replace(trial, look=look)).history.memory_record
        if before is None or after is None or len(after.samples) < 2:
            return Effect.UNDETERMINED
        growth = after.growth(look)
        if growth.bytes_per_call < _LEAK_LEFT * before.growth(look).bytes_per_call:
            # A leak that comes in lumps may have had no chance yet, unless as short a look saw it before.
            seen = dataclasses.replace(before, samples=before.samples[: len(after.samples)])
            return Effect.STOPS if seen.growth(look).goes_on else Effect.UNDETERMINED
        return Effect.STILL_FAILS if growth.is_steady else Effect.UNDETERMINED


def find_needs(
    reproducer: Reproducer, outcome: Outcome, kind: str, rate: Rate, seconds: float
) -> tuple[list[str], list[str]]:
    """What the failure needs, and what could not be decided in the time."""
    ablations = list(_ablations(outcome))
    failure = Failure(reproducer, outcome, kind, rate, seconds / max(1, len(ablations)))
    by_effect: dict[Effect, list[str]] = {effect: [] for effect in Effect}
    for ingredient, subject, trial in ablations:
        # Without the profiler there is no trace or window to be wrong.
        is_plain = not trial.threads or (ingredient == "profiler" and kind.startswith(("trace_", "protocol")))
        by_effect[Effect.STOPS if is_plain else failure.effect_of(subject, trial)].append(ingredient)
    return by_effect[Effect.STOPS], by_effect[Effect.UNDETERMINED]


def _ablations(outcome: Outcome) -> Iterator[tuple[str, Subject, Trial]]:
    subject, trial = outcome.subject, outcome.trial
    if trial.can_overlap:
        order = trial.schedule.order if trial.schedule else range(len(trial.threads))
        threads = tuple(trial.threads[index] for index in order)
        yield "overlap", subject, dataclasses.replace(trial, threads=threads, schedule=None, serial=True)
    elif subject.plan.code is not None and outcome.history.started and not trial.is_forked:
        yield "started_thread", subject, dataclasses.replace(trial, schedule=None, serial=True)
    if subject.plan.uses_pool:
        # Without a pool there is no run_async, so a plain run stands in.
        plain = _with_plain_runs(trial, lambda step: step.action.is_async)
        yield "pool", subject.without_pools, _without_started_threads(plain)
    # A leak trial runs without the profiler in any case.
    if subject.uses_profiler(trial) and trial.mode is not Mode.LEAK:
        plain = _with_plain_runs(trial, lambda step: step.action.writes_own_trace)
        dropped = {
            (index, number)
            for index, thread in enumerate(trial.threads)
            for number, step in enumerate(thread.steps)
            if step.action.profiles
        }
        yield "profiler", subject.without_profiling, without_steps(plain, dropped)


def _with_plain_runs(trial: Trial, replaced: Callable[[Step], bool]) -> Trial:
    threads = []
    for thread in trial.threads:
        steps = [
            dataclasses.replace(step, kind=KIND_OF[Run], settings={}) if replaced(step) else step
            for step in thread.steps
        ]
        threads.append(dataclasses.replace(thread, steps=tuple(steps)))
    return dataclasses.replace(trial, threads=tuple(threads))


def _without_started_threads(trial: Trial) -> Trial:
    """They are numbered after the program's own."""
    if trial.schedule is None:
        return trial
    own = tuple(each for each in trial.schedule.preemptions if each.thread < len(trial.threads))
    # One thread alone has nobody to be preempted for.
    schedule = dataclasses.replace(trial.schedule, preemptions=own if len(trial.threads) > 1 else ())
    return dataclasses.replace(trial, schedule=schedule)
