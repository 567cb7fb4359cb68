"""Cuts a program down to duels: one step of one thread against one step of another."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ortstress.model.trial import Position, Preemption, Schedule, Step, Thread, Trial

VICTIM, RIVAL = 0, 1
# Pairs grow as the square of this.
_MAX_SITUATIONS = 48


@dataclass(frozen=True)
class Pair:
    """The victim is stopped inside its last step while the rival does its own last step."""

    program: Trial

    def last_step(self, thread: int) -> int:
        return len(self.program.threads[thread].steps) - 1

    def situation(self, thread: int) -> tuple[str, ...]:
        return _signatures(self.program.threads[thread])

    def swapped(self) -> "Pair":
        return Pair(dataclasses.replace(self.program, threads=self.program.threads[::-1]))

    def trial(self, victim_at: Position | None, rival_at: Position | None = None, survey: bool = False) -> Trial:
        lead_in = self.last_step(RIVAL)
        preemptions = [Preemption(RIVAL, lead_in)] if lead_in else []
        for thread, position in ((VICTIM, victim_at), (RIVAL, rival_at)):
            if position is not None:
                preemptions.append(Preemption(thread, self.last_step(thread), position))
        schedule = Schedule((RIVAL, VICTIM) if lead_in else (VICTIM, RIVAL), tuple(preemptions))
        return dataclasses.replace(self.program, schedule=schedule, survey=survey)


def pairs_of(program: Trial) -> list[Pair]:
    """Each distinct duel once. Unlike steps on one session come first, and short duels before long."""
    holders: dict[tuple[str, ...], list[tuple[int, Thread]]] = {}
    for index, thread in enumerate(program.threads):
        for situation in situations_of(thread):
            holders.setdefault(_signatures(situation), []).append((index, situation))
    pairs = []
    for victims, rivals in itertools.product(list(holders.values())[:_MAX_SITUATIONS], repeat=2):
        duel = next(((v, r) for one, v in victims[:2] for other, r in rivals[:2] if one != other), None)
        if duel is not None and not _only_warms_up(duel[RIVAL]):
            sessions = tuple(name for name in program.sessions if any(t.steps[-1].session == name for t in duel))
            pairs.append(Pair(dataclasses.replace(program, sessions=sessions, threads=duel)))
    return sorted(pairs, key=_dullness)


def _signatures(thread: Thread) -> tuple[str, ...]:
    return tuple(step.signature for step in thread.steps)


def situations_of(thread: Thread) -> Iterator[Thread]:
    """Each step, after one of each kind of step that the thread has done on that session."""
    before: dict[str, dict[str, Step]] = {}
    seen = set()
    for step in thread.steps:
        done = before.setdefault(step.session, {})
        if not step.action.is_idle and (key := (len(done), step.signature)) not in seen:
            seen.add(key)
            yield Thread(thread.name, (*done.values(), step))
            done.setdefault(step.signature, step)


def _only_warms_up(rival: Thread) -> bool:
    last = rival.steps[-1]
    return last.action.runs and last.signature in _signatures(rival)[:-1]


def _dullness(pair: Pair) -> tuple[bool, bool, int]:
    victim, rival = (thread.steps[-1] for thread in pair.program.threads)
    return victim.session != rival.session, victim.kind == rival.kind, len(pair.program.steps)
