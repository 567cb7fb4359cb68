"""The trials that race leads: a victim stops beside an access, and a rival runs meanwhile."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ortstress.engine.outcome import Outcome
from ortstress.model.sites import ORT_MODULE, Site, is_in_other_library, module_of
from ortstress.model.trial import Position, Preemption, Schedule, Step, Thread, Trial
from ortstress.search.pairs import RIVAL, VICTIM
from ortstress.search.writes.leads import WEAKEST_FIRST, Lead
from ortstress.search.writes.scripts import Rival, Script, inputs_by_shape

# A race's rank is a sum of these, and the lowest goes first. Each says how much less likely a choice is to fail.
_BEFORE = 1
_AFTER_LAST = 2
_OTHER_SHAPE = 2
_SECOND_SESSION = 1
_OTHER_KIND_OF_RIVAL = 1
# The first state in which a write was seen, the first with another shape, and up to three more.
_STATES = (0, 2, 5, 9, 13)
_READ = 3
_LONG_WAIT = 4
_TWO_STOPS = 5
# Much of what looks unlocked in ORT is an atomic store, and ORT has had far more testing than a custom operator.
_IN_ORT = 3
# As many as a ring of per-core buffers is likely to have.
_RUNS_OF_A_LONG_WAIT = 16
# Pairs of stops grow as the square of this.
_MOST_SECOND_STOPS = 6
# In one trial. The budget is looked at between trials, and the core arms up to 512 stops.
_MOST_TURNS = 24
_MOST_STOPS = 400
# Which of an instruction's writes in a shard to stop at: the first may be one that no other shard repeats.
_SHARD_PASSES = (1, 2, 9, 30)


@dataclass(frozen=True, eq=False)
class Race:
    script: Script
    # Each lead with a position beside it. All are of one step of the script.
    stops: Sequence[tuple[Lead, Position]]
    # What the rival does at each stop, in order. Without any, the rivals are the trial's started threads.
    turns: Sequence[Rival] = ()
    rank: int = 0
    # The steps of the script that come first, if not all those before the victim's.
    lead_in: int | None = None
    # Where the rival stops in its turn, so that the victim goes on while both are under way.
    rival_at: Position | None = None
    shares_inputs: bool = False
    # If the victim stops beside a read: the write that it races.
    write: Lead | None = None
    # Whether it is a survey, to see if the rival takes another way while the victim stands there.
    scouts: bool = False

    @property
    def is_in_other_library(self) -> bool:
        return is_in_other_library(self.stops[0][0].site)

    def trial(self) -> Trial:
        script, first = self.script, self.stops[0][0]
        names = script.names_for(script.steps[first.step], self.turns[0][-1] if self.turns else None)
        victim = Thread(names[VICTIM], (script.steps[first.step],))
        lead_in = script.steps[: first.step if self.lead_in is None else self.lead_in]
        if self.turns:
            threads = [victim, Thread(names[RIVAL], (*lead_in, *itertools.chain(*self.turns)))]
            starts = itertools.accumulate((len(turn) for turn in self.turns[:-1]), initial=len(lead_in))
            pauses = [Preemption(RIVAL, start) for start in starts if start]
            order: tuple[int, ...] = (RIVAL, VICTIM) if lead_in else (VICTIM, RIVAL)
        else:
            threads, pauses, order = [Thread(victim.name, (*lead_in, *victim.steps))], [], (VICTIM,)
        if self.rival_at is not None:
            pauses.append(Preemption(RIVAL, len(threads[RIVAL].steps) - 1, self.rival_at))
        step = len(threads[VICTIM].steps) - 1
        stops = [
            Preemption(VICTIM, step, at) if lead.started is None else Preemption(len(threads) + lead.started, 0, at)
            for lead, at in self.stops
        ]
        program = script.program
        # Without a template, only a new process has the state of a first run.
        is_cold = not program.from_template and first.access.memory == "global"
        return dataclasses.replace(
            program,
            threads=tuple(threads),
            schedule=Schedule(order, (*stops, *pauses)),
            fresh_process=program.fresh_process or is_cold,
            shares_inputs=self.shares_inputs,
            survey=self.scouts,
            target=(self.write or first).target if all(lead.site == first.site for lead, _ in self.stops) else None,
        )

    def sites_of_rival(self, outcome: Outcome) -> list[Site]:
        """The points of its last step. None are known unless this scouts."""
        calls = [call for call in outcome.history.calls if call.thread == RIVAL]
        return calls[-1].sites if calls else []

    def raced(self, outcome: Outcome) -> set[int]:
        """The stops, by number, at which the victim stood while the rival still had a step to take."""
        history = outcome.history
        if history.death:  # nobody can tell, and it is a finding
            return set(range(len(self.stops)))
        rival_done = max(call.end for call in history.calls if call.thread == RIVAL) if self.turns else math.inf
        stopped = [switch for switch in history.switches if switch.preemption < len(self.stops)]
        return {switch.preemption for switch in stopped if switch.begin < rival_done}


def stops_around(lead: Lead) -> list[Position]:
    """Where a thread must have stood for the write to count as raced.

    Nothing can come between an atomic update of ORT's and the read that it rests on, so one stop is enough there.
    """
    before = lead.before()
    if before is None or (lead.is_routine and lead.access.is_atomic):
        return [lead.after()]
    return [lead.after(), before]


def races_of(script: Script, leads: Sequence[Lead]) -> list[Race]:
    """For the leads that are not routine, one stop at a time, the likeliest first."""
    races: list[Race] = []
    suspects = [lead for lead in leads if not lead.is_routine]
    for lead, state in _states_worth_racing(script, suspects):
        rank = _STATES[state] + WEAKEST_FIRST.index(lead.locking) // 2
        if module_of(lead.site) == ORT_MODULE:
            rank += _IN_ORT
        own = _races_of_read(script, lead, leads) if lead.access.is_read else _races_of_write(script, lead, suspects)
        races += [dataclasses.replace(race, rank=rank + race.rank) for race in own]
    return sorted(races, key=lambda race: race.rank)


def _states_worth_racing(script: Script, leads: Sequence[Lead]) -> Iterator[tuple[Lead, int]]:
    """Each access's sightings in the script, numbered from the most promising."""
    sightings = defaultdict(list)
    for lead in leads:
        sightings[lead.site, lead.access.is_read].append(lead)
    for first, *later in sightings.values():
        reshaped = [lead for lead in later if _shape_of(script, lead) != _shape_of(script, first)][:1]
        yield first, 0
        yield from ((lead, 1) for lead in reshaped)
        yield from zip((lead for lead in later if lead not in reshaped), range(2, len(_STATES)), strict=False)


def _shape_of(script: Script, lead: Lead) -> int:
    step = script.steps[lead.step]
    return next(number for number, group in enumerate(inputs_by_shape(script.subject, step)) if step.input in group)


def _races_of_write(script: Script, lead: Lead, leads: Sequence[Lead]) -> Iterator[Race]:
    positions = [(lead.after(), 0), (lead.before(), _BEFORE), (lead.after_last(), _AFTER_LAST)]
    rivals = list(_rivals_for(script, lead))
    is_input = lead.access.memory == "input"
    for (at, unlikely), (rival, rank) in itertools.product(positions, rivals):
        if at is not None:
            scouts = unlikely + rank == 0 and not script.subject.is_large
            yield Race(script, [(lead, at)], [rival], unlikely + rank, shares_inputs=is_input, scouts=scouts)
    # A ring of buffers, a small cache or a short counter comes round only after several other runs.
    for rival, _ in rivals[:1]:
        if len(rival) == 1 and rival[0].action.runs and script.is_plain and not script.subject.is_large:
            yield Race(script, [(lead, lead.after())], [rival * _RUNS_OF_A_LONG_WAIT], _LONG_WAIT)
    # Both threads under way in the same code: each has done part of what must be done whole.
    same_code = [rival for rival, _ in rivals if rival[-1].signature == script.steps[lead.step].signature]
    beside = [other for other in leads if other.started is None and not other.access.is_read]
    distinct = {other.site: other for other in beside if module_of(other.site) == module_of(lead.site)}
    for (at, unlikely), other in itertools.product(positions[:2], list(distinct.values())[:_MOST_SECOND_STOPS]):
        if at is not None and same_code:
            yield Race(script, [(lead, at)], same_code[:1], _TWO_STOPS + unlikely, rival_at=other.after())


def _races_of_read(script: Script, lead: Lead, leads: Sequence[Lead]) -> Iterator[Race]:
    """The victim has checked a value, and the step that writes it comes before the use."""
    writers = [
        other for other in leads if not other.access.is_read and other.access.address // 8 == lead.access.address // 8
    ]
    # The earliest writer of each kind and shape.
    kinds = {(script.steps[each.step].signature, _shape_of(script, each)): each for each in reversed(writers)}
    for write in reversed(kinds.values()):
        step = write.step
        writing = script.steps[step]
        is_own = writing.signature == script.steps[lead.step].signature
        if is_own and not any(rival[-1].signature == writing.signature for rival in script.rivals):
            continue  # no other thread does this
        if is_own and writing.input == script.steps[lead.step].input:
            writing = _with_other_input(script, writing, writing)
        for at, unlikely in [(lead.after(), 0), (lead.after_last(), _AFTER_LAST)]:
            if at is not None:
                yield Race(script, [(lead, at)], [(writing,)], _READ + unlikely, lead_in=step, write=write)


def _rivals_for(script: Script, lead: Lead) -> Iterator[tuple[Rival, int]]:
    victim, memory = script.steps[lead.step], lead.access.memory
    fitting = [rival for rival in script.rivals if rival[-1].session == victim.session or memory == "global"]
    for number, (*needed, last) in enumerate(fitting or script.rivals):
        rank = _OTHER_KIND_OF_RIVAL * min(number, 2)
        if memory == "input" and last.session == victim.session:
            yield (*needed, dataclasses.replace(last, input=victim.input)), rank
            continue
        other = _with_other_input(script, last, victim)
        yield (*needed, other), rank
        shapes = [group for group in inputs_by_shape(script.subject, last) if other.input not in group]
        for group in shapes[:1] + shapes[1:][-1:]:
            yield (*needed, dataclasses.replace(last, input=group[-1])), rank + _OTHER_SHAPE
        if memory == "global" and last.action.runs and not needed and not script.subject.names_its_traces:
            yield (dataclasses.replace(other, on_twin=True),), rank + _SECOND_SESSION


def _with_other_input(script: Script, step: Step, victim: Step) -> Step:
    """Of the victim's shape, if it has another."""
    groups = inputs_by_shape(script.subject, step)
    same_shape = next((group for group in groups if victim.input in group), groups[0])
    others = [number for number in itertools.chain(same_shape, *groups) if number != victim.input]
    return dataclasses.replace(step, input=others[0] if others else 0)


def section_of(lead: Lead) -> object:
    """Equal for the writes of one critical section."""
    return lead.access.section if lead.access.locks else lead.site


def race_in_bulk(script: Script, stops: Sequence[tuple[Lead, Position]], is_hopeful: bool) -> Race:
    """For as many of the stops as fit.

    A rival that waits for the victim's lock needs one turn for the whole section. That is sure of the GIL,
    and with `is_hopeful` it is taken for granted of any lock.
    """
    rival, _ = next(_rivals_for(script, stops[0][0]))
    # The cheapest input will do: what is raced here does not depend on the values.
    rival = tuple(dataclasses.replace(step, input=inputs_by_shape(script.subject, step)[0][-1]) for step in rival)
    turns: set[object] = set()
    taken: list[tuple[Lead, Position]] = []
    for lead, at in stops[:_MOST_STOPS]:
        is_waited_for = any(is_hopeful or lock.mode == "gil" for lock in lead.access.locks)
        turn = section_of(lead) if is_waited_for else at
        if turn not in turns and len(turns) == _MOST_TURNS:
            break
        turns.add(turn)
        taken.append((lead, at))
    return Race(script, taken, [rival] * len(turns))


def races_of_shard(script: Script, lead: Lead) -> Iterator[Race]:
    """While one thread stands inside its shard, the others take the rest."""
    for passes in _SHARD_PASSES:
        for at in (lead.before(passes), lead.after(passes)):
            if at is not None:
                yield Race(script, [(lead, at)], rank=passes)
