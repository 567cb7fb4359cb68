"""A short look for memory growth, and a longer one if that raises a suspicion."""

import dataclasses

from ortstress.checks.leak import CONFIRMING_SECONDS, grows_steadily
from ortstress.data.steps import Action
from ortstress.data.trial import Thread
from ortstress.search.rounds import Assignment, Search

_FIRST_LOOK_SECONDS = 0.3


def search_leaks(given: Assignment) -> Search:
    subject = given.subject
    program = subject.program()

    def is_left_out(action: Action) -> bool:
        # Ten rounds of creating a large model's session would take the whole budget.
        return action.profiles or action.is_idle or action.forks or (action.changes_lifetime and subject.is_large)

    threads = []
    for thread in program.threads:
        distinct = {step.signature: step for step in thread.steps if not step.action.writes_own_trace}
        steps = tuple(step for step in distinct.values() if not is_left_out(step.action))
        threads += [Thread(thread.name, steps)] if steps else []
    if threads and not subject.has_lanes:
        trial = dataclasses.replace(program, threads=tuple(threads), leak_seconds=_FIRST_LOOK_SECONDS)
        look = yield trial
        if grows_steadily(look.history.memory, _FIRST_LOOK_SECONDS):
            yield dataclasses.replace(trial, leak_seconds=CONFIRMING_SECONDS)
