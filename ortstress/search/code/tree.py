"""The schedules of one program that have up to so many preemptions, as a tree that grows with each trial.

This is iterative context bounding (Musuvathi and Qadeer, PLDI 2007), with two reductions that lose no outcome.

A thread is preempted only before a move whose site has been seen in a conflict, and only once it has made such a move
or let another thread go on. Any other preemption can be moved or dropped without changing the order of a conflict. A
conflict that is found later opens the branches that earlier trials had passed over.

A branch is left out if another has led to the same state with no more preemptions, and goes on with the same thread.
"""

import dataclasses
import heapq
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ortstress.model.moves import NEW_TURN, Move, Moves
from ortstress.model.sites import NO_SITE, TAKING_GIL, Site
from ortstress.model.trial import Position, Preemption, Schedule

# So that a long program cannot fill the memory. No search would get through this many.
_MOST_WAITING = 100_000


@dataclass(eq=False)
class _Path:
    """A trial that has run."""

    schedule: Schedule
    preemptions: int
    # The thread that went on at each choice before `moves`, which begin where its schedule ended.
    turns: tuple[int, ...]
    # The threads that had begun by then, and the move with which the last of those turns began, if there was one.
    started: set[int]
    before: list[Move]
    moves: list[Move]
    # Where it stopped a thread last, and whether it showed a conflict or a wait that no trial had before.
    preempted_at: Site
    is_news: bool
    opened: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Branch:
    schedule: Schedule
    preemptions: int
    # As the last of its turns should find it. None for the root.
    state: int | None = None


class Tree:
    def __init__(self, root: Schedule, bound: int, alike: list[int], rng: random.Random) -> None:
        """The root's own preemptions cost nothing. `alike` has an equal number for threads that do the same."""
        self.has_overflowed = False
        # Whether any trial had a place at which a preemption could have made a difference.
        self.can_preempt = False
        self._root = root
        self._bound = bound
        self._alike = alike
        self._rng = rng
        self._paths: list[_Path] = []
        self._conflicts: dict[tuple[Site, Site], bool] = {}
        # The sites that are in a conflict, and whether any is on an object.
        self._sites: dict[Site, bool] = {}
        self._sites_when_opened = 0
        self._waits: set[Site] = set()
        # By state and by the thread that goes on: the fewest preemptions that have led there.
        self._reached: dict[tuple[int, int], int] = {}
        # For each number of preemptions, a heap: three keys for their order, then the path, the move and the thread.
        self._waiting: list[list[tuple[int, int, float, _Path, int, int]]] = [[] for _ in range(bound + 1)]
        self._offered: Counter[tuple[int, Site, Site]] = Counter()
        self._taken = 0

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting))

    def take(self) -> Branch | None:
        """None once no schedule is left."""
        self._taken += 1
        if self._taken == 1:
            return Branch(self._root, 0)
        while True:
            if not self.waiting and self._sites_when_opened < len(self._sites):
                self._open_again(self._paths)
                self._sites_when_opened = len(self._sites)
            if not self.waiting:
                return None
            # In turns, since a fault that needs two preemptions should not wait for every schedule with one.
            levels = [level for level, heap in enumerate(self._waiting) if heap]
            level = levels[0] if levels[0] == 0 and self._taken < 8 else levels[self._taken % len(levels)]
            *_, path, number, thread = heapq.heappop(self._waiting[level])
            if self._reached.get((path.moves[number].state, thread), level + 1) > level:
                return _branch(path, number, thread, level)

    def add(self, branch: Branch, made: Moves) -> bool:
        """Returns False if the trial did not go the way that its schedule was made from."""
        turns = branch.schedule.turns or ()
        choices = [number for number, move in enumerate(made.moves) if _is_choice(move)]
        if tuple(made.moves[number].thread for number in choices[: len(turns)]) != turns:
            return False
        if branch.state is None:
            # The root's turns, and all that they lead to, are given.
            first = choices[len(turns)] if len(choices) > len(turns) and turns else len(made.moves) * bool(turns)
        elif made.moves[(first := choices[len(turns) - 1] + 1) - 1].state != branch.state:
            return False
        known = len(self._sites)
        last = branch.schedule.preemptions[-1].at.site if branch.preemptions else NO_SITE
        is_news = self._learn(made)
        moves = self._until_known(made.moves, first, branch.preemptions)
        started = {move.thread for move in made.moves[:first]}
        path = _Path(branch.schedule, branch.preemptions, turns, started, made.moves[:first][-1:], moves, last, is_news)
        self._paths.append(path)
        self._open(path)
        if len(self._sites) > known:
            self._open_again([each for each in self._paths if not each.preemptions])
        return True

    def _learn(self, made: Moves) -> bool:
        known = len(self._conflicts) + len(self._waits)
        for first, second, is_on_object in made.conflicts:
            for pair in ((first, second), (second, first)):
                self._conflicts[pair] = is_on_object or self._conflicts.get(pair, False)
                self._sites[pair[0]] = is_on_object or self._sites.get(pair[0], False)
        for move, following in zip(made.moves, made.moves[1:], strict=False):
            if following.nth == NEW_TURN and not following.others >> move.thread & 1:
                self._waits.add(move.site)
        return len(self._conflicts) + len(self._waits) > known

    def _until_known(self, moves: list[Move], first: int, preemptions: int) -> list[Move]:
        """Up to and with the first turn from which another path has gone on in the same way."""
        end = len(moves)
        for number in range(max(0, first - 1), len(moves)):
            if _is_choice(move := moves[number]):
                if self._reached.get((move.state, move.thread), preemptions + 1) <= preemptions and number >= first:
                    end = number + 1
                    break
                self._reached[move.state, move.thread] = preemptions
        if preemptions < self._bound:
            return moves[first:end]
        self.can_preempt |= any(move.others and move.site in self._sites for move in moves[first:end])
        return [move for move in moves[first:end] if move.nth == NEW_TURN]

    def _open_again(self, paths: list[_Path]) -> None:
        for path in paths:
            self._open(path)

    def _open(self, path: _Path) -> None:
        has_acted = any(move.site in self._sites or move.unblocks for move in path.before)
        started = {*path.started}
        for number, move in enumerate(path.moves):
            is_turn, matters = move.nth == NEW_TURN, move.site in self._sites
            if number not in path.opened and move.others and (is_turn or (matters and has_acted)):
                path.opened.add(number)
                for thread in self._others(move, started):
                    self._offer(path, number, thread)
            started.add(move.thread)
            has_acted = matters or move.unblocks or (has_acted and not is_turn)

    def _others(self, move: Move, started: set[int]) -> Iterator[int]:
        """Of threads that do the same and have not begun, one stands for all."""
        kinds = set()
        for thread in (move.thread, *(each for each in range(move.others.bit_length()) if move.others >> each & 1)):
            if thread < len(self._alike) and thread not in started:
                if self._alike[thread] in kinds:
                    continue
                kinds.add(self._alike[thread])
            if thread != move.thread:
                yield thread

    def _offer(self, path: _Path, number: int, thread: int) -> None:
        move = path.moves[number]
        level = path.preemptions + (move.nth != NEW_TURN)
        self.can_preempt |= move.nth != NEW_TURN
        if self.waiting >= _MOST_WAITING:
            self.has_overflowed = True
            return
        # Each pair of places is tried once before any is tried again.
        repeats = self._offered[level, path.preempted_at, move.site]
        self._offered[level, path.preempted_at, move.site] += 1
        promise = 2 * path.is_news + 2 * (move.site == TAKING_GIL) + 2 * self._sites.get(move.site, False)
        promise += self._conflicts.get((path.preempted_at, move.site), False)
        heapq.heappush(self._waiting[level], (repeats, -promise, self._rng.random(), path, number, thread))


def _is_choice(move: Move) -> bool:
    return move.nth == NEW_TURN and move.others != 0


def _branch(path: _Path, number: int, thread: int, level: int) -> Branch:
    move, preemptions = path.moves[number], path.schedule.preemptions
    if move.nth != NEW_TURN:
        preemptions += (Preemption(move.thread, move.step, Position(move.site, move.nth)),)
    turns = (*path.turns, *(each.thread for each in path.moves[:number] if _is_choice(each)), thread)
    return Branch(dataclasses.replace(path.schedule, preemptions=preemptions, turns=turns), level, move.state)
