"""Runs a variant as a load: turns its `load` settings into one long trial."""

import dataclasses

from ortstress.engine.outcome import Outcome
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.subject import Subject
from ortstress.model.trial import Load, Thread, Trial

# A fifth of ORT's cap, since a window's end is noticed a little late.
_EVENTS_PER_WINDOW = 200_000
# Assumed of a run whose trace is not steady: more than most models write.
_EVENTS_OF_UNKNOWN_RUN = 1000
# For statistics, when the scenario names no window: short enough that a trace stays small.
_DEFAULT_WINDOW_SECONDS = 2.0


def run_load(runner: Runner, subject: Subject, observers: Observers) -> Outcome:
    """The outcome holds every symptom. `observers.found` hears of each as it appears."""
    scenario = subject.variant.scenario
    assert scenario.load is not None
    window: float | None = scenario.load.window
    has_own_windows = subject.uses_profiler(subject.program()) or subject.has_lanes
    if window is None and observers.statistics is not None and not has_own_windows:
        window = _DEFAULT_WINDOW_SECONDS
    load = Load(scenario.load.duration, scenario.load.rate, window, _runs_per_window(subject), scenario.seed)
    return runner.run(subject, dataclasses.replace(_program_with_every_input(subject), load=load), observers)


def _runs_per_window(subject: Subject) -> int:
    shapes = [shape for expectation in subject.expectations.values() for shape in expectation.shapes if shape]
    events = max((shape.total() for shape in shapes), default=_EVENTS_OF_UNKNOWN_RUN)
    return max(1, _EVENTS_PER_WINDOW // events)


def _program_with_every_input(subject: Subject) -> Trial:
    """A load loops over its steps, so a thread's steps are repeated until each has met every input."""
    threads = []
    for thread in subject.threads:
        inputs = max(map(subject.input_count, thread.steps), default=1)
        repeats = inputs if len(thread.steps) < inputs else 1
        threads.append(Thread(thread.name, thread.steps * repeats))
    return dataclasses.replace(subject, threads=tuple(threads)).program()
