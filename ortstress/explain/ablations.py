"""Reruns a failure with one ingredient taken away, to say what it needs."""

import dataclasses
import math
from collections.abc import Callable, Iterator

from ortstress.data.steps import KIND_OF, Run
from ortstress.data.trial import Step, Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Rate
from ortstress.engine.subject import Subject
from ortstress.explain.shrink import without_steps
from ortstress.search.hunt import Hunter, narrowed_to

# A quiet ablation means something once this many failures were to be expected of it: about 95%.
_EXPECTED_FAILURES = 3
_RESEARCH_TRIALS = 120


def find_needs(hunter: Hunter, outcome: Outcome, kind: str, rate: Rate, seconds: float) -> tuple[list[str], list[str]]:
    """What the failure needs, and what could not be decided in the time."""
    needs: list[str] = []
    undetermined: list[str] = []
    ablations = list(_ablations(outcome.subject, outcome.trial))
    for ingredient, subject, trial in ablations:
        # Without the profiler there is no trace or window to be wrong.
        if not trial.threads or (ingredient == "profiler" and kind.startswith(("trace_", "protocol"))):
            needs.append(ingredient)
            continue
        wanted = math.ceil(_EXPECTED_FAILURES * rate.tries / rate.hits) if rate.hits else 1 << 20
        share = seconds / len(ablations)
        catch = hunter.repeat(subject, trial, wanted, share, hits=1)
        if not catch.outcome and catch.rate.tries < wanted <= _EXPECTED_FAILURES and not trial.leak_seconds:
            catch = hunter.repeat(subject, trial, wanted, 5 * seconds, hits=1)
        if catch.outcome:
            continue
        # Other options put the same code at other positions, so the old schedule proves little.
        has_moved = trial.schedule and trial.schedule.preemptions and len(trial.threads) > 1
        if (
            has_moved
            and hunter.search([narrowed_to(subject, trial)], "explore", share, trials=_RESEARCH_TRIALS).outcome
        ):
            continue
        (needs if catch.rate.tries >= wanted else undetermined).append(ingredient)
    return needs, undetermined


def _ablations(subject: Subject, trial: Trial) -> Iterator[tuple[str, Subject, Trial]]:
    if trial.can_overlap:
        order = trial.schedule.order if trial.schedule else range(len(trial.threads))
        threads = tuple(trial.threads[index] for index in order)
        yield "overlap", subject, dataclasses.replace(trial, threads=threads, schedule=None, serial=True)
    if subject.plan.uses_pool:
        # Without a pool there is no run_async, so a plain run stands in.
        yield "pool", subject.without_pools, _with_plain_runs(trial, lambda step: step.action.is_async)
    if subject.uses_profiler(trial):
        plain = _with_plain_runs(trial, lambda step: step.action.writes_own_trace)
        dropped = {
            (index, number)
            for index, thread in enumerate(trial.threads)
            for number, step in enumerate(thread.steps)
            if step.action.profiles
        }
        yield "profiler", subject.without_profiling, without_steps(plain, dropped)


def _with_plain_runs(trial: Trial, replaced: Callable[[Step], bool]) -> Trial:
    threads = tuple(
        dataclasses.replace(
            thread,
            steps=tuple(
                dataclasses.replace(step, kind=KIND_OF[Run], settings={}) if replaced(step) else step
                for step in thread.steps
            ),
        )
        for thread in trial.threads
    )
    return dataclasses.replace(trial, threads=threads)
