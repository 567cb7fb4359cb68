"""The ways in which a call's task is interrupted: cancelled at each of its awaits, or left by its client."""

import dataclasses
from collections.abc import Iterator, Sequence

from ortstress.model.code import Awaits
from ortstress.model.trial import Interruption, Trial

# Of a task's awaits, so many are tried, evenly spread.
_MOST_AWAITS = 8


def interrupted(program: Trial, awaits: Sequence[Awaits]) -> Iterator[Trial]:
    """The program, with the last call of its first thread interrupted in each way."""
    assert program.schedule is not None
    own = [each for each in awaits if each.thread == program.schedule.order[0]]
    for call in own[-1:]:
        tried = min(call.count, _MOST_AWAITS)
        for nth in (number * call.count // tried for number in range(tried)):
            for disconnects in (False, True) if call.listens else (False,):
                interruptions = (Interruption(call.thread, call.step, nth, disconnects),)
                schedule = dataclasses.replace(program.schedule, interruptions=interruptions)
                yield dataclasses.replace(program, schedule=schedule)
