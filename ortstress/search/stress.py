"""Free-running threads with staggered starts, for what serialised threads cannot show."""

import dataclasses
import itertools
import random

from ortstress.engine.subject import Subject
from ortstress.search.rounds import Round

# Some races get one chance per process, or per session.
_FRESH_EVERY = 12
_SHORTEST_STEP_US = 100


def search_stress(subject: Subject, dice: random.Random) -> Round:
    steps = max(len(thread.steps) for thread in subject.threads)
    span_us = min(steps, 50) * max(_SHORTEST_STEP_US, subject.plan.run_seconds * 1e6)
    for number in itertools.count(1):
        program = subject.program(dice)
        # Half the threads start at once. The others wait anything from a microsecond to a thread's length.
        threads = tuple(
            dataclasses.replace(thread, delay_us=int(span_us ** dice.random()) if dice.random() < 0.5 else 0)
            for thread in program.threads
        )
        fresh = number % _FRESH_EVERY == 0
        yield dataclasses.replace(
            program, threads=threads, fresh_process=fresh, reuse_sessions=program.reuse_sessions and not fresh
        )
