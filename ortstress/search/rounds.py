"""What the strategies share."""

import bisect
import dataclasses
import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.sites import Site
from ortstress.model.trial import Position, Trial
from ortstress.search.explored import Explored

T = TypeVar("T")
Steps = Generator[Trial, Outcome, T]
Round = Steps[None]
# A round that may also yield a list: trials whose outcomes it does not need, and which can run as a batch.
Search = Generator[Trial | list[Trial], Outcome, None]
# Under control a longer thread shows nothing new, and makes every trial dearer.
_MAX_CONTROLLED_STEPS = 24
# Rounds come in order of promise, so each gets this many trials before the next one joins.
_HEAD_START = 25


@dataclass(frozen=True)
class Assignment:
    """What a strategy is given."""

    subject: Subject
    rng: random.Random
    # Where it notes its progress.
    explored: Explored = field(default_factory=Explored)
    # Its share of work that several searchers split: every `parts`-th piece, from `part`.
    part: int = 0
    parts: int = 1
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


def drive(steps: Steps[T], run: Callable[[Trial], Outcome]) -> T:
    try:
        trial = next(steps)
        while True:
            trial = steps.send(run(trial))
    except StopIteration as finished:
        result: T = finished.value
        return result
