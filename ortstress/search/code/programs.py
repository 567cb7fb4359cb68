"""The programs in which the search of shared state races the user's code. In each, the victim runs first."""

import dataclasses
from collections.abc import Iterator, Sequence

from ortstress.engine.subject import Subject
from ortstress.model.code import Inventory
from ortstress.model.steps import Idle, SendRequest, UsersCall
from ortstress.model.trial import Preemption, Schedule, Step, Thread, Trial
from ortstress.search.pairs import pairs_of
from ortstress.search.rounds import shortened

# Of a program's threads, those that get to run first. Threads of one actor are much alike.
_MAX_LEADERS = 4


def programs_of(subject: Subject) -> Iterator[Trial]:
    """Each once, the most promising first."""
    seen = []
    for program in _candidates(subject):
        assert program.schedule is not None
        shape = [program.threads[index].steps for index in program.schedule.order]
        if shape not in seen and any(step.action.calls_code for step in program.steps):
            seen.append(shape)
            yield program


def duels_after_a_deadline(subject: Subject) -> Iterator[Trial]:
    """Those whose first call has a timeout, at which it may give up and leave a job behind."""
    functions = subject.inventory.functions_with_deadlines if subject.inventory else ()
    for pair in pairs_of(shortened(subject.program())) if functions else ():
        action = pair.program.threads[0].steps[-1].action
        if len(pair.program.steps) == 2 and isinstance(action, UsersCall) and action.function in functions:
            yield _with_inputs(subject, in_order(pair.program, [0, 1]), apart=True)


def lone_requests(subject: Subject) -> Iterator[Trial]:
    """Each different request to an app, as a program of its own."""
    program = subject.program()
    requests = {step.signature: Thread(thread.name, (step,)) for thread in program.threads for step in thread.steps}
    for thread in requests.values():
        if isinstance(thread.steps[0].action, SendRequest):
            yield in_order(dataclasses.replace(program, threads=(thread,)), [0])


def _candidates(subject: Subject) -> Iterator[Trial]:
    whole = shortened(subject.program())
    count = len(whole.threads)
    kinds = {tuple(step.signature for step in whole.threads[index].steps): index for index in reversed(range(count))}
    leaders = sorted(kinds.values())[:_MAX_LEADERS]
    wholes = [in_order(whole, [*range(first, count), *range(first)]) for first in leaders]
    duels = [in_order(pair.program, [0, 1]) for pair in pairs_of(whole)]
    idle, inventory = next(iter(whole.actions(Idle)), Idle()), subject.inventory or Inventory()
    for program in [*duels[:1], *wholes, *duels[1:]]:
        # Some races need different arguments, and some, as in a cache, the same.
        for apart in (True, False):
            variant = _with_inputs(subject, program, apart)
            yield variant
            if program in duels or not duels:
                yield from _after_time_jumps(variant, inventory, idle)
            if apart and inventory.calls_can_repeat and program in duels[:1] + wholes[:1]:
                yield _warmed_up(variant)


def _warmed_up(program: Trial) -> Trial:
    """Each thread makes its calls alone, and waits for the others to do the same. Then it makes them again."""
    assert program.schedule is not None
    waits = tuple(Preemption(index, len(thread.steps)) for index, thread in enumerate(program.threads))
    threads = tuple(Thread(thread.name, thread.steps * 2) for thread in program.threads)
    return dataclasses.replace(program, threads=threads, schedule=Schedule(program.schedule.order, waits))


def _after_time_jumps(program: Trial, inventory: Inventory, idle: Idle) -> Iterator[Trial]:
    """The victim's last step fills a cache or sets a timer. After a jump of time it comes again, beside the rival's."""
    victim, *rivals = program.threads
    if not victim.steps[-1].action.calls_code:
        return

    def with_jump(timeout: int, others: Sequence[Thread]) -> Trial:
        jump = Step.of(idle, "", timeout)
        threads = [Thread(victim.name, (*victim.steps, jump, victim.steps[-1]))]
        threads += [Thread(rival.name, (*rival.steps[:-1], jump, rival.steps[-1])) for rival in others]
        return in_order(dataclasses.replace(program, threads=tuple(threads)), range(len(threads)))

    # A rival would run before the timer's thread, and might call it off.
    for timeout in range(min(inventory.pending_timeouts, idle.own_inputs)):
        yield with_jump(timeout, [])
    if inventory.depends_on_time:
        yield with_jump(0, rivals)


def in_order(program: Trial, order: Sequence[int]) -> Trial:
    return dataclasses.replace(program, schedule=Schedule(tuple(order)))


def _with_inputs(subject: Subject, program: Trial, apart: bool) -> Trial:
    threads = []
    for index, thread in enumerate(program.threads):
        steps = [
            dataclasses.replace(step, input=(index + number) % subject.input_count(step) if apart else 0)
            for number, step in enumerate(thread.steps)
        ]
        threads.append(Thread(thread.name, tuple(steps)))
    return dataclasses.replace(program, threads=tuple(threads))
