"""A native call that calls back into Python with a mutex held, against a thread that has the GIL and wants that mutex.

The rival has finished its native work, and stands before its return to Python, where it will release what it got. The
victim then goes as far as its callback, and the rival goes on.
"""

import dataclasses

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.history import Call
from ortstress.model.trial import Preemption, Schedule, Thread, Trial
from ortstress.search.rounds import Round, positions_of
from ortstress.search.writes.scripts import inputs_by_shape


def search_callback_deadlock(subject: Subject, survey: Outcome) -> Round:
    program = survey.trial
    steps = {(index, step) for index, thread in enumerate(program.threads) for step in range(len(thread.steps))}
    calls = [call for call in survey.history.calls if (call.thread, call.step) in steps]
    victim = next((call for call in calls if call.locked_gil_point is not None), None)
    rival = victim and next((each for each in calls if each.thread != victim.thread and each.last_gil_point), None)
    if victim is None or rival is None or rival.last_gil_point is None:
        return
    # The largest input after the smallest, since callbacks mostly come on a slow path.
    threads = _ending_with(subject, program, rival, 0), _ending_with(subject, program, victim, -1)
    returning = Preemption(0, rival.step, positions_of(rival.sites)[rival.last_gil_point])
    program = dataclasses.replace(program, threads=threads, schedule=Schedule((0, 1), (returning,)))
    for call in (yield program).history.calls:
        if call.thread == 1 and call.locked_gil_point is not None:
            calling_back = Preemption(1, call.step, positions_of(call.sites)[call.locked_gil_point])
            yield dataclasses.replace(program, schedule=Schedule((0, 1), (returning, calling_back)), survey=False)


def _ending_with(subject: Subject, program: Trial, call: Call, size: int) -> Thread:
    thread = program.threads[call.thread]
    *before, step = thread.steps[: call.step + 1]
    return Thread(thread.name, (*before, dataclasses.replace(step, input=inputs_by_shape(subject, step)[size][0])))
