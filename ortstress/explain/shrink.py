"""Cuts a failing trial down to the fewest threads, steps and preemptions that still fail."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from ortstress.model.trial import Interruption, Preemption, Schedule, Thread, Trial

T = TypeVar("T")
Place = tuple[int, int]
# A schedule with more preemptions than this may be a lockstep.
_MOST_OUT_OF_LOCKSTEP = 2


def size_of(trial: Trial) -> tuple[int, ...]:
    preemptions = len(trial.schedule.preemptions) if trial.schedule else 0
    return len(trial.threads), len(trial.steps), preemptions, len(trial.sessions), trial.fresh_process


def without_steps(trial: Trial, dropped: Collection[Place]) -> Trial:
    """Threads left empty go too, and the schedule is renumbered to match."""
    threads: list[Thread] = []
    moved: dict[Place, Place] = {}
    for index, thread in enumerate(trial.threads):
        kept = [number for number in range(len(thread.steps)) if (index, number) not in dropped]
        moved |= {(index, number): (len(threads), place) for place, number in enumerate(kept)}
        if kept:
            threads.append(dataclasses.replace(thread, steps=tuple(thread.steps[number] for number in kept)))
    schedule = trial.schedule
    if schedule is not None:
        # Threads that the program starts, or ORT's own, are numbered after the program's.
        lost = len(trial.threads) - len(threads)
        moved |= {
            (p.thread, p.step): (p.thread - lost, p.step)
            for p in schedule.preemptions
            if p.thread >= len(trial.threads)
        }
        renumbered = {old[0]: new[0] for old, new in moved.items()}
        renumbered |= {index: index - lost for index in schedule.order if index >= len(trial.threads)}
        remaining = [p for p in schedule.preemptions if (p.thread, p.step) in moved]
        schedule = dataclasses.replace(
            schedule,
            order=tuple(renumbered[index] for index in schedule.order if index in renumbered),
            preemptions=tuple(Preemption(*moved[p.thread, p.step], p.at, p.timeouts) for p in remaining),
            interruptions=tuple(
                Interruption(*moved[each.thread, each.step], each.nth, each.disconnects)
                for each in schedule.interruptions
                if (each.thread, each.step) in moved
            ),
        )
        if schedule.turns:
            renumbered |= {index: index - lost for index in schedule.turns if index >= len(trial.threads)}
            turns = tuple(renumbered[index] for index in schedule.turns if index in renumbered)
            schedule = dataclasses.replace(schedule, turns=turns)
    return dataclasses.replace(trial, threads=tuple(threads), schedule=schedule)


def _simpler(trial: Trial) -> Iterator[Trial]:
    """The boldest cuts come first."""
    if trial.schedule is not None and trial.schedule.turns is not None:
        yield dataclasses.replace(trial, schedule=_without_turns(trial.schedule))
    if trial.schedule is not None and len(trial.schedule.preemptions) > _MOST_OUT_OF_LOCKSTEP:
        for schedule in _at_fewer_places(trial.schedule):
            yield dataclasses.replace(trial, schedule=schedule)
    for index, thread in enumerate(trial.threads):
        yield without_steps(trial, {(index, number) for number in range(len(thread.steps))})
    size = max(len(thread.steps) for thread in trial.threads) // 2
    while size:
        for index, thread in enumerate(trial.threads):
            for start in reversed(range(0, len(thread.steps), size)):
                yield without_steps(trial, {(index, number) for number in range(start, start + size)})
        size //= 2
    if trial.schedule is not None:
        for schedule in _simpler_schedules(trial.schedule):
            yield dataclasses.replace(trial, schedule=schedule)
    used = {step.session for step in trial.steps}
    for idle in (name for name in trial.sessions if name not in used):
        yield dataclasses.replace(trial, sessions=tuple(name for name in trial.sessions if name != idle))
    if trial.fresh_process:
        yield dataclasses.replace(trial, fresh_process=False)


def _without_turns(schedule: Schedule) -> Schedule:
    """Often the order of the first turns is enough. Then steps can be dropped without shifting the later ones."""
    first = dict.fromkeys(index for index in (*(schedule.turns or ()), *schedule.order) if index in schedule.order)
    return dataclasses.replace(schedule, order=tuple(first), turns=None)


def _at_fewer_places(schedule: Schedule) -> Iterator[Schedule]:
    """Threads in lockstep fall out of step if one preemption goes, so all at a place go together."""
    for dropped in _parts_of(list(dict.fromkeys(each.at for each in schedule.preemptions))):
        kept = tuple(each for each in schedule.preemptions if each.at not in dropped)
        yield dataclasses.replace(schedule, preemptions=kept)


def _simpler_schedules(schedule: Schedule) -> Iterator[Schedule]:
    order, preemptions = schedule.order, schedule.preemptions
    for number, preemption in enumerate(preemptions):
        rest = preemptions[:number] + preemptions[number + 1 :]
        yield dataclasses.replace(schedule, preemptions=rest)
        # A preemption that only holds its thread back can give way to a later place in the order.
        if preemption.thread in order:
            later = (*(index for index in order if index != preemption.thread), preemption.thread)
            yield dataclasses.replace(schedule, order=later, preemptions=rest)
    for number, preemption in enumerate(preemptions):
        if preemption.timeouts:
            sooner = dataclasses.replace(preemption, timeouts=preemption.timeouts // 2)
            yield dataclasses.replace(schedule, preemptions=(*preemptions[:number], sooner, *preemptions[number + 1 :]))
    if schedule.interruptions:
        yield dataclasses.replace(schedule, interruptions=())
    if schedule.wakes:
        yield dataclasses.replace(schedule, wakes=schedule.wakes[: len(schedule.wakes) // 2])


def _parts_of(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Halves, then quarters, and so on down to single items."""
    size = len(items)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(items), size)):
            yield items[start : start + size]


def shrink(trial: Trial, fails: Callable[[Trial], bool], out_of_time: Callable[[], bool]) -> Trial:
    passing: list[Trial] = []
    while True:
        for candidate in _simpler(trial):
            if out_of_time():
                return trial
            if candidate.threads and candidate not in passing:
                if fails(candidate):
                    trial = candidate
                    break
                passing.append(candidate)
        else:
            return trial
