"""The two searches of a command. Each trial adds one preemption to a trial that has run, at a place that it passed.

The directed search tries each place a few times, the likeliest first. It goes deeper where a preemption made a thread
do something new, such as load a model a second time. The random search draws its places, and has no end.
"""

import dataclasses
import functools
import heapq
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from ortstress.engine.command.prepare import UNPREEMPTED
from ortstress.engine.outcome import Outcome
from ortstress.model import command
from ortstress.model.audit import Audit
from ortstress.model.sites import describe_site
from ortstress.model.trial import Preemption, Trial
from ortstress.search.command.holds import ALONE, CONFLICT, OTHER, Hold, holds_in
from ortstress.search.explored import SharedWrite
from ortstress.search.rounds import Assignment, Search, Steps

# Few real faults need more.
_MOST_PREEMPTIONS = 3
# How many of the others' sleeps and timeouts may end while a thread is held.
_TIMEOUTS = 16
_DRAWN_TIMEOUTS = (0, 0, 1, 2, 4, _TIMEOUTS, 200)
# How many passes of a place are tried for each thread, and what each adds to the rank of the next. Runs get more,
# since those of a managed runtime all come from one place.
_PASSES, _REPEAT = 4, 2.0
_PASSES_OF_RUNS, _REPEAT_OF_RUNS = 12, 0.25
_MOST_AUDITS = 4
# One random trial in so many starts the program anew and runs all its destructors.
_NEW_PROCESS_EVERY = 50
_KEPT_RUNS = 64
_MOST_WAKES = 8
_FORKED = dataclasses.replace(UNPREEMPTED, from_template=True)


class _Run:
    """A trial that has passed, and the places at which another preemption could follow its own."""

    def __init__(self, outcome: Outcome) -> None:
        self.trial = dataclasses.replace(outcome.trial, audit=None, from_template=True)
        self.history = outcome.history

    @property
    def depth(self) -> int:
        return len(self.history.switches)

    @functools.cached_property
    def holds(self) -> list[Hold]:
        return holds_in(self.history)

    @functools.cached_property
    def by_place(self) -> list[list[Hold]]:
        groups = defaultdict(list)
        for hold in self.holds:
            groups[hold.place].append(hold)
        return list(groups.values())

    def with_hold(self, hold: Hold, timeouts: int) -> Trial:
        schedule = self.trial.schedule
        assert schedule is not None
        preemptions = (*schedule.preemptions, Preemption(hold.thread, hold.step, hold.at, timeouts))
        return dataclasses.replace(self.trial, schedule=dataclasses.replace(schedule, preemptions=preemptions))


def _has_followed(outcome: Outcome) -> bool:
    assert outcome.trial.schedule is not None
    return len(outcome.history.switches) == len(outcome.trial.schedule.preemptions)


def _can_go_deeper(outcome: Outcome) -> bool:
    record, plan = outcome.history.command, outcome.subject.plan.command
    assert record is not None and plan is not None
    is_normal = record.status == plan.normal_status
    return is_normal and _has_followed(outcome) and len(outcome.history.switches) < _MOST_PREEMPTIONS


def _first_run(given: Assignment) -> Steps[_Run]:
    outcome = yield _FORKED
    if given.subject.build.control == "instructions" and not outcome.symptoms and holds_in(outcome.history):
        audited = yield dataclasses.replace(_FORKED, audit=Audit())
        outcome = audited if _can_go_deeper(audited) else outcome
    return _Run(outcome)


def _is_inside_run(hold: Hold) -> bool:
    site = hold.at.site
    is_inside = command.is_call_site(site) and command.phase_at(site) is command.Phase.INSIDE
    return is_inside and command.function_at(site) in command.RUNS and hold.rank != CONFLICT


def _first_and_last(passes: Sequence[Hold]) -> list[Hold]:
    count = _PASSES_OF_RUNS if _is_inside_run(passes[0]) else _PASSES
    return list(dict.fromkeys([passes[0], passes[-1], *passes[1 : count - 1]]))


class _Directed:
    def __init__(self, given: Assignment) -> None:
        self._given = given
        # By rank and then by age. In place of a hold, None stands for an audit.
        self._queue: list[tuple[float, int, _Run, Hold | None]] = []
        self._ages = itertools.count()
        self._seen: set[tuple[Hashable, int]] = set()
        self._queued: Counter[Hashable] = Counter()
        self._audits = 1 if given.subject.build.control == "instructions" else _MOST_AUDITS

    def trials(self, first: _Run) -> Steps[None]:
        self._add(first)
        while self._queue:
            self._given.plan.expect(len(self._queue))
            _, _, run, hold = heapq.heappop(self._queue)
            if hold is None:
                outcome = yield dataclasses.replace(run.trial, audit=Audit())
            else:
                outcome = yield from self._try(run, hold)
            if _can_go_deeper(outcome):
                self._add(_Run(outcome))
        self._given.explored.audits_finished.add(self._given.subject.variant.label)

    def _try(self, run: _Run, hold: Hold) -> Steps[Outcome]:
        outcome = yield run.with_hold(hold, _TIMEOUTS)
        assert outcome.history.command is not None
        # So much time has passed that the program's status was not judged.
        if outcome.history.command.may_give_up and not outcome.symptoms:
            outcome = yield run.with_hold(hold, 0)
        if _has_followed(outcome) and (write := self._given.explored.writes.get(self._where(hold))):
            write.raced = True
        return outcome

    def _add(self, run: _Run) -> None:
        """Of each place that a thread has not passed before: its first passes, and its last."""
        passes: dict[tuple[Hashable, int], list[Hold]] = defaultdict(list)
        for hold in run.holds:
            if (hold.place, hold.thread) not in self._seen:
                passes[hold.place, hold.thread].append(hold)
        self._seen |= passes.keys()
        # One thread's first pass, then another's, and so on.
        chosen = map(_first_and_last, passes.values())
        for hold in filter(None, itertools.chain(*itertools.zip_longest(*chosen))):
            repeat = _REPEAT_OF_RUNS if _is_inside_run(hold) else _REPEAT
            rank = hold.rank + repeat * self._queued[hold.place] + (run.depth if hold.rank != CONFLICT else 0)
            self._queued[hold.place] += hold.rank < ALONE
            heapq.heappush(self._queue, (rank, next(self._ages), run, hold))
            self._note_write(hold)
        has_new_code = any(
            self._queued[place] == 1 and holds[0].rank != CONFLICT for (place, _), holds in passes.items()
        )
        if run.depth and has_new_code and self._audits < _MOST_AUDITS:
            self._audits += 1
            heapq.heappush(self._queue, (OTHER, next(self._ages), run, None))
        # The queue keeps the run only for its trial.
        if run.depth and run.history.command is not None:
            vars(run).pop("holds")
            run.history = dataclasses.replace(run.history, command=None, calls=[])

    def _where(self, hold: Hold) -> str:
        return describe_site(hold.at.address, self._given.subject.build.modules) if hold.at.address else ""

    def _note_write(self, hold: Hold) -> None:
        detail, where = hold.event.detail, self._where(hold)
        if where and detail & command.WRITES:
            write = SharedWrite(hold.at.address, where, "its own code", "program", "none")
            if detail & (command.ATOMIC | command.LOCKED):
                write.locking = "atomic" if detail & command.ATOMIC else "exclusive"
            self._given.explored.writes.setdefault(where, write)


def _random_trials(rng: random.Random, first: _Run) -> Steps[None]:
    runs: list[_Run] = []
    for number in itertools.count(1):
        run = rng.choice(runs) if runs and rng.random() < 0.7 else first
        if not run.holds and run is first:
            return
        if not run.holds:
            runs.remove(run)
            continue
        trial = run.with_hold(_draw(run.by_place, rng), rng.choice(_DRAWN_TIMEOUTS))
        assert trial.schedule is not None
        if run is first and first.history.wake_choices:
            wakes = tuple(rng.randrange(_MOST_WAKES) for _ in range(min(first.history.wake_choices, _MOST_WAKES)))
            trial = dataclasses.replace(trial, schedule=dataclasses.replace(trial.schedule, wakes=wakes))
        outcome = yield dataclasses.replace(trial, from_template=number % _NEW_PROCESS_EVERY != 1)
        if _can_go_deeper(outcome):
            runs.append(_Run(outcome))
            if len(runs) > _KEPT_RUNS:
                runs.pop(rng.randrange(_KEPT_RUNS))


def _draw(by_place: Sequence[Sequence[Hold]], rng: random.Random) -> Hold:
    (holds,) = rng.choices(by_place, [1 / (1 + holds[0].rank) ** 2 for holds in by_place])
    return rng.choice(holds)


def search_command(given: Assignment) -> Search:
    yield from _Directed(given).trials((yield from _first_run(given)))


def search_command_at_random(given: Assignment) -> Search:
    yield from _random_trials(given.rng, (yield from _first_run(given)))
