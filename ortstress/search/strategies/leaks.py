"""A short look for memory growth, and a longer one if that raises a suspicion."""

import dataclasses

from ortstress.checks.leak import CONFIRMING_SECONDS, grows_steadily
from ortstress.data.trial import LIFETIME_KINDS, PROFILING_KINDS, Thread
from ortstress.engine.subject import Subject
from ortstress.search.rounds import Round

_FIRST_LOOK_SECONDS = 0.3


def search_leaks(subject: Subject) -> Round:
    program = subject.program()
    # Ten rounds of loading a large model would take the whole budget.
    left_out = {*PROFILING_KINDS, "sleep", "fork", *(LIFETIME_KINDS if subject.is_large else ())}
    threads = []
    for thread in program.threads:
        distinct = {step.signature: step for step in thread.steps if not step.settings.get("profile")}
        steps = tuple(step for step in distinct.values() if step.kind not in left_out)
        threads += [Thread(thread.name, steps)] if steps else []
    if threads and not subject.has_lanes:
        trial = dataclasses.replace(program, threads=tuple(threads), leak_seconds=_FIRST_LOOK_SECONDS)
        look = yield trial
        if grows_steadily(look.history.memory, _FIRST_LOOK_SECONDS):
            yield dataclasses.replace(trial, leak_seconds=CONFIRMING_SECONDS)
