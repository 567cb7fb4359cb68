"""What the strategies share."""

import bisect
import dataclasses
import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.sites import Site
from ortstress.model.trial import Position, Trial
from ortstress.search.explored import Explored

T = TypeVar("T")
Yielded = TypeVar("Yielded")
Steps = Generator[Trial, Outcome, T]
Round = Steps[None]
# A round that may also yield a list: trials whose outcomes it does not need, and which can run as a batch.
Search = Generator[Trial | list[Trial], Outcome, None]
# Under control a longer thread shows nothing new, and makes every trial dearer.
_MAX_CONTROLLED_STEPS = 24
# Rounds come in order of promise, so each gets this many trials before the next one joins.
_HEAD_START = 25


@dataclass
class Plan:
    """How much of a strategy's work is left, of that which a search with no budget does."""

    trials_left: int = 0
    # If not, that is an estimate, and the plan lasts until the strategy ends or says otherwise.
    is_certain: bool = True

    def expect(self, trials: int, is_certain: bool = False) -> None:
        self.trials_left, self.is_certain = max(0, trials), is_certain or trials <= 0

    def count(self, trials: int) -> None:
        self.trials_left = max(self.trials_left - trials, 0 if self.is_certain else 1)


@dataclass(frozen=True)
class Assignment:
    """What a strategy is given."""

    subject: Subject
    rng: random.Random
    # Where it notes its progress.
    explored: Explored = field(default_factory=Explored)
    plan: Plan = field(default_factory=Plan)
    # The variants before this one, whose searchers need not be repeated.
    earlier: Sequence[Subject] = ()


def rng_for(*seed: object) -> random.Random:
    """Text seeds are hashed the same way in every process."""
    return random.Random(repr(seed))


def positions_of(sites: Sequence[Site]) -> list[Position]:
    visits: Counter[Site] = Counter()
    positions = []
    for site in sites:
        positions.append(Position(site, visits[site]))
        visits[site] += 1
    return positions


def unordered_positions(sites: Sequence[Site]) -> list[Position]:
    """ORT walks salted hash tables, so the order of its calls varies. Random choices must not depend on it."""
    return positions_of(sorted(sites))


def draw_position(sorted_sites: Sequence[Site], rng: random.Random) -> Position:
    """One of `unordered_positions`, without making the thousands of others."""
    place = rng.randrange(len(sorted_sites))
    return Position(sorted_sites[place], place - bisect.bisect_left(sorted_sites, sorted_sites[place]))


def surveyed_sites(outcome: Outcome, thread: int, step: int) -> list[Site]:
    return next((call.sites for call in outcome.history.calls if (call.thread, call.step) == (thread, step)), [])


def along_walk(start: Position, walk: Sequence[Site]) -> list[Position]:
    """Each instruction of a walk, counted from the nearest address that a breakpoint can reach first."""
    seen: set[Site] = set()
    positions: list[Position] = []
    for address in walk:
        if address in seen:
            positions.append(dataclasses.replace(positions[-1], instructions=positions[-1].instructions + 1))
        else:
            positions.append(Position(start.site, start.nth, address))
        seen.add(address)
    return positions


def shortened(program: Trial) -> Trial:
    threads = tuple(dataclasses.replace(t, steps=t.steps[:_MAX_CONTROLLED_STEPS]) for t in program.threads)
    return dataclasses.replace(program, threads=threads)


def interleave(rounds: Iterable[Round], width: int, head_start: int = _HEAD_START) -> Round:
    """One trial from each of the first `width` unfinished rounds in turn. The earliest get a head start."""
    waiting = iter(rounds)
    active: deque[tuple[Round, Outcome | None]] = deque()
    for number in itertools.count():
        joined = min(width, 1 + number // head_start)
        while len(active) < joined and (following := next(waiting, None)) is not None:
            active.append((following, None))
        if not active:
            return
        current, outcome = active.popleft()
        try:
            trial = next(current) if outcome is None else current.send(outcome)
        except StopIteration:
            continue
        active.append((current, (yield trial)))


def in_turns(*rounds: Round) -> Round:
    return interleave(rounds, len(rounds), head_start=1)


class Paused(Generic[Yielded]):
    """A round that is run a few trials at a time."""

    def __init__(self, steps: Generator[Yielded, Outcome, None]) -> None:
        self.trials = 0
        self.is_done = False
        self._steps = steps
        self._next: Yielded | None = None

    def go_on(self, trials: int) -> Generator[Yielded, Outcome, None]:
        for _ in range(0 if self.is_done else trials):
            try:
                if self._next is None:
                    self._next = next(self._steps)
                self.trials += 1
                # At once, so that the round knows that it has ended.
                self._next = self._steps.send((yield self._next))
            except StopIteration:
                self.is_done = True
                return


def drive(steps: Steps[T], run: Callable[[Trial], Outcome]) -> T:
    try:
        trial = next(steps)
        while True:
            trial = steps.send(run(trial))
    except StopIteration as finished:
        result: T = finished.value
        return result
