"""Free-running threads with staggered starts, for what serialised threads cannot show."""

import dataclasses
import itertools
import random

from ortstress.model.trial import Thread
from ortstress.search.rounds import Assignment, Search

# Some races get one chance per process, or per session.
_FRESH_EVERY = 20
# Longer than ORT's pool threads spin before they sleep.
_PAUSE_US = 200_000
# A step's own overhead, however small the model.
_SHORTEST_STEP_US = 100


def search_stress(given: Assignment) -> Search:
    subject, rng = given.subject, given.rng
    steps = max(len(thread.steps) for thread in subject.threads)
    span_us = min(steps, 50) * max(_SHORTEST_STEP_US, subject.plan.run_seconds * 1e6)
    for number in itertools.count(1):
        program = subject.program(rng)
        # Half the threads start at once. The others wait anything from a microsecond to a thread's length.
        threads = tuple(
            dataclasses.replace(thread, delay_us=int(span_us ** rng.random()) if rng.random() < 0.5 else 0)
            for thread in program.threads
        )
        if subject.plan.uses_pool:
            threads = _with_pause(threads, rng)
        fresh = number % _FRESH_EVERY == 0
        yield dataclasses.replace(
            program, threads=threads, fresh_process=fresh, reuse_sessions=program.reuse_sessions and not fresh
        )


def _with_pause(threads: tuple[Thread, ...], rng: random.Random) -> tuple[Thread, ...]:
    """A sleeping pool is in another state than a spinning one. That matters most to a fork, which copies it."""
    places = [(index, number) for index, thread in enumerate(threads) for number in range(min(50, len(thread.steps)))]
    forks = [(index, number) for index, number in places if threads[index].steps[number].action.forks]
    if rng.random() > (0.5 if forks else 0.005):
        return threads
    index, number = rng.choice(forks or places)
    steps = list(threads[index].steps)
    steps[number] = dataclasses.replace(steps[number], pause_us=_PAUSE_US)
    return (*threads[:index], dataclasses.replace(threads[index], steps=tuple(steps)), *threads[index + 1 :])
