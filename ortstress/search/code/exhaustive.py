"""Runs every schedule of the user's program within a bound, and says whether that was really all of them."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator, Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.code import Inventory
from ortstress.model.moves import NEW_TURN, Move
from ortstress.model.trial import Preemption, Schedule, Thread, Trial
from ortstress.search.code.tree import Tree
from ortstress.search.explored import Exhaustion
from ortstress.search.rounds import Round, interleave, shortened

# Ways to give the calls their arguments.
_MOST_INPUT_CHOICES = 64
_MOST_INPUTS_LOOKED_AT = 10_000
# Of the schedules with one preemption, so many are followed by a second round of calls.
_MOST_FIRST_ROUNDS = 24


class ExhaustiveSearch:
    def __init__(self, subject: Subject, rng: random.Random, result: Exhaustion) -> None:
        self.result = result
        self._subject = subject
        self._rng = rng
        self._bound = subject.variant.scenario.search.preemptions
        self._trees: list[Tree] = []
        self._programs_left = 0
        # Programs that begin as a trial did, with no preemption or with one, and then make their calls again.
        self._first_rounds: tuple[list[Trial], list[Trial]] = [], []
        result.doubt = _doubt_about(subject)

    @property
    def waiting(self) -> int:
        """The schedules that are known to be left. More may come of them."""
        return sum(tree.waiting for tree in self._trees) + self._programs_left

    @property
    def can_preempt(self) -> bool:
        return any(tree.can_preempt for tree in self._trees)

    def cold(self) -> Round:
        """The program as the user wrote it, with every choice of arguments."""
        programs = list(itertools.islice(_with_each_input(self._subject), _MOST_INPUT_CHOICES + 1))
        if len(programs) > _MOST_INPUT_CHOICES:
            self._doubt("its calls can be given their arguments in too many ways")
        self._programs_left = len(programs)
        yield from interleave(map(self._search_cold, programs), len(programs))
        self.result.is_finished = True

    def warm(self) -> Round:
        """Each thread makes its calls twice, and races only the second time."""
        yield from interleave((self._second_round(first, self._bound) for first in self._first_rounds[0]), 4)

    def after_damage(self) -> Round:
        """A race may do no visible harm until another meets the state that it has left."""
        firsts = self._first_rounds[1] if self._bound > 1 else []
        yield from interleave((self._second_round(first, 1) for first in firsts), len(firsts), head_start=1)

    def _doubt(self, reason: str) -> None:
        self.result.doubt = self.result.doubt or reason

    def _search_cold(self, program: Trial) -> Round:
        kinds = [thread.steps for thread in program.threads]
        root = Schedule(tuple(range(len(kinds))), turns=())
        tree = Tree(root, self._bound, [kinds.index(kind) for kind in kinds], self._rng)
        self._trees.append(tree)
        self._programs_left -= 1
        while (branch := tree.take()) is not None:
            outcome = yield dataclasses.replace(program, schedule=branch.schedule, records_moves=True)
            moves = outcome.history.code.moves if outcome.history.code else None
            self.result.schedules += 1
            self._doubt(_doubt_after(outcome))
            if moves is None:
                continue
            self.result.libraries.update(moves.libraries)
            if not tree.add(branch, moves):
                self._doubt("one schedule did not take the same way each time")
            elif not (outcome.symptoms or moves.doubt) and (branch.preemptions == 1 or not branch.schedule.turns):
                kept = self._first_rounds[branch.preemptions]
                kept += [_twice(outcome.trial, moves.moves)] if len(kept) < _MOST_FIRST_ROUNDS else []
        if tree.has_overflowed:
            self._doubt("it has too many schedules")

    def _second_round(self, program: Trial, bound: int) -> Round:
        if not (self._subject.inventory and self._subject.inventory.calls_can_repeat):
            return
        assert program.schedule is not None
        tree = Tree(program.schedule, bound, [], self._rng)
        while (branch := tree.take()) is not None:
            outcome = yield dataclasses.replace(program, schedule=branch.schedule, records_moves=True)
            if outcome.history.code and outcome.history.code.moves:
                tree.add(branch, outcome.history.code.moves)


def _with_each_input(subject: Subject) -> Iterator[Trial]:
    """The usual choice first. Threads that do the same are not told apart."""
    usual = shortened(subject.program())
    counts = [subject.input_count(step) for step in usual.steps]
    chosen = [tuple(step.input for step in usual.steps)]
    seen = set()
    for inputs in itertools.islice(
        itertools.chain(chosen, itertools.product(*map(range, counts))), 1 + _MOST_INPUTS_LOOKED_AT
    ):
        given = iter(inputs)
        threads = tuple(
            Thread(each.name, tuple(dataclasses.replace(step, input=next(given)) for step in each.steps))
            for each in usual.threads
        )
        key = tuple(sorted(tuple((step.signature, step.input) for step in each.steps) for each in threads))
        if key not in seen:
            seen.add(key)
            yield dataclasses.replace(usual, threads=threads)


def _twice(first: Trial, moves: Sequence[Move]) -> Trial:
    """The trial as it went, and then its calls once more. A thread that is through waits for the others."""
    assert first.schedule is not None
    last_moves = {move.thread: number for number, move in enumerate(moves) if move.thread < len(first.threads)}
    # From the moment that one is through, it could go on, so every turn is a choice.
    through = min(last_moves.values(), default=0)
    turns = [
        move.thread for number, move in enumerate(moves) if move.nth == NEW_TURN and (move.others or number > through)
    ]
    waits = [Preemption(index, len(thread.steps)) for index, thread in enumerate(first.threads)]
    return dataclasses.replace(
        first,
        threads=tuple(Thread(thread.name, thread.steps * 2) for thread in first.threads),
        schedule=dataclasses.replace(
            first.schedule, preemptions=(*waits, *first.schedule.preemptions), turns=tuple(turns)
        ),
    )


def _doubt_about(subject: Subject) -> str:
    inventory, program = subject.inventory or Inventory(), subject.program()
    if not all(step.action.calls_code for step in program.steps):
        return "some of its steps are not calls of your code"
    if subject.plan.code and subject.plan.code.app:
        return "it is a web app, whose requests may be cancelled and time out"
    if inventory.depends_on_time:
        return "it has timers or reads the clock"
    if inventory.draws_random:
        return "it draws random numbers"
    if shortened(program) != program or math.prod(map(subject.input_count, program.steps)) > _MOST_INPUTS_LOOKED_AT:
        return "its threads make too many calls"
    return ""


def _doubt_after(outcome: Outcome) -> str:
    history = outcome.history
    if history.control_losses:
        return "a thread waited in a way that the scheduler cannot see"
    if outcome.gave_up:
        return "the results of some schedules could not be judged"
    if history.code is None or history.code.moves is None:
        return "a trial did not come to its end"
    return history.code.moves.doubt
