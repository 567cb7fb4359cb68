"""The directed search: list the writes to shared memory, and race exactly those.

A kernel's Compute is const by contract, so a correct Run hardly writes to memory that outlives it. Such a write is only
a lead. What counts is a wrong answer, an error, a crash or a hang in an ordinary trial.

Each kind of step is audited in each of its states: first runs, later runs, new shapes, and runs after a profiling call
or a new session. Each race starts from the state in which its write was seen. Libraries go before ORT, and weaker
locking before stronger. The arena is off in an audit, since it hands old memory out again.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.audit import Audit
from ortstress.model.history import History
from ortstress.model.sites import ORT_MODULE, STEP_ENTRY, Site, describe_site, module_of
from ortstress.model.trial import Position, Trial
from ortstress.search.explored import SharedWrite
from ortstress.search.rounds import Assignment, Round, Steps, in_turns, interleave, positions_of
from ortstress.search.writes.deeper import deeper_races, search_started_threads
from ortstress.search.writes.leads import WEAKEST_FIRST, Lead, leads_of, name_nodes
from ortstress.search.writes.races import Race, race_in_bulk, races_of, races_of_shard, section_of, stops_around
from ortstress.search.writes.scripts import Script, inputs_by_shape, scripts_of

# Races up to this rank follow their script's audit at once. The rest wait until every write has been raced once.
_LIKELY_RANK = 7
# Where trials are expensive, ORT's own unlocked writes get only the stops that make them count as raced.
_LIKELY_RANK_IF_LARGE = 4
# These go before any trial with more threads or more stops.
_FIRST_RACES = 12
# So that one script with many leads does not keep the others from being audited.
_MOST_LIKELY_RACES = 60
# A provider creates its session anew in each trial, and has hundreds of writes. Most are first raced in bulk.
_MOST_LIKELY_RACES_IN_A_PROVIDER = 6
# Beyond this the other strategies are the better use of the budget.
_MOST_UNLIKELY_RACES = 600
# A slow path's first few points decide whether it waits.
_MOST_STOPS_IN_A_DETOUR = 8
# Half of what the core can watch.
_MOST_WATCHED_WORDS = 128


def search_shared_writes(given: Assignment) -> Round:
    subject, explored = given.subject, given.explored
    if subject.build.control != "instructions":
        explored.audit_problem = subject.build.control_note
    elif on_device := [provider.label for provider in subject.plan.providers if provider.leaves_process]:
        explored.audit_problem = f"{on_device[0]} works through a device's driver, whose memory cannot be watched"
    else:
        # Noted before the first trial, so that an audit which never gets a turn is a gap too.
        explored.audits_begun.add(subject.variant.label)
        return _DirectedSearch(given).rounds(_new_scripts(subject, given.earlier))
    return _each_of(())


def _each_of(trials: Sequence[Trial]) -> Round:
    for trial in trials:  # noqa: UP028 - a list takes no outcomes
        yield trial


def _new_scripts(subject: Subject, earlier: Sequence[Subject]) -> list[Script]:
    """The audits of a large model, or of a provider, are too expensive to repeat for each variant."""
    is_expensive = subject.is_large or subject.plan.controls_a_provider
    taken = [script.essence for other in earlier if is_expensive for script in scripts_of(other)]
    return [script for script in scripts_of(subject) if script.essence not in taken]


class _DirectedSearch:
    def __init__(self, given: Assignment) -> None:
        subject = self._subject = given.subject
        self._explored = given.explored
        self._plan = given.plan
        self._rng = given.rng
        self._likely_rank = _LIKELY_RANK_IF_LARGE if subject.is_large else _LIKELY_RANK
        self._has_provider = subject.plan.controls_a_provider
        self._most_likely = _MOST_LIKELY_RACES_IN_A_PROVIDER if self._has_provider else _MOST_LIKELY_RACES
        # By write: the stops beside it that no trial has made yet. Each is told by whether it comes after the write.
        self._missing: dict[Site, set[bool]] = {}
        # By site: the most points that any one step has had there.
        self._most_visits: Counter[Site] = Counter()

    def rounds(self, scripts: Sequence[Script]) -> Round:
        audited: list[tuple[Script, list[Lead]]] = []
        unlikely: list[Race] = []
        for script in scripts:
            leads: list[Lead] = []
            likely: list[Race] = []
            if script.rivals:
                leads = yield from self._audit(script, Audit())
                audited.append((script, leads))
                races = races_of(script, [lead for lead in leads if self._is_in_focus(lead)])
                likely = [race for race in races if race.rank <= self._likely_rank][: self._most_likely]
                unlikely += races[len(likely) :]
            rounds = [self._run(likely[_FIRST_RACES:]), _each_of(deeper_races(script, leads, self._rng))]
            yield from self._run(likely[:_FIRST_RACES])
            if self._has_provider:
                yield from self._race_the_rest(script, leads)
            if self._may_use_threads(script):
                rounds.append(self._race_shards(script, leads))
            yield from in_turns(*rounds)
        if not self._explored.audit_problem:
            self._explored.audits_finished.add(self._subject.variant.label)
        for script, leads in audited:
            yield from self._race_the_rest(script, leads)
        unlikely = sorted(unlikely, key=lambda race: race.rank)[:_MOST_UNLIKELY_RACES]
        # Where trials are expensive, every write has been raced by now, and the plan has only a library's in it.
        if self._subject.is_large or self._subject.plan.code:
            unlikely.sort(key=lambda race: not race.is_in_other_library)
            self._plan.expect(
                min(_MOST_LIKELY_RACES, sum(race.is_in_other_library for race in unlikely)), is_certain=True
            )
        else:
            self._plan.expect(len(unlikely))
        yield from self._run(unlikely)

    def _audit(self, script: Script, audit: Audit) -> Steps[list[Lead]]:
        audited = (yield script.one_by_one(audit)).history
        if problem := _problem_with(audited):
            self._explored.audit_problem = problem
        if not any(call.accesses for call in audited.calls):
            return []
        if words := _written_after_their_readers(script, audited):
            again = (yield script.one_by_one(dataclasses.replace(audit, watched_words=words))).history
            audited = audited if _problem_with(again) else again
        surveyed = (yield script.one_by_one()).history
        for call in surveyed.calls:
            self._most_visits |= Counter(call.sites)
        leads = leads_of(audited, surveyed, len(script.steps))
        ordinary = {lead.site for lead in leads if lead.step < script.baseline_steps and not lead.access.is_read}
        leads = [lead for lead in leads if lead.site not in ordinary]
        yield from _name_nodes(script, audit, leads)
        for lead in leads:
            if not lead.access.is_read:
                self._note_seen(script, lead)
        return leads

    def _is_in_focus(self, lead: Lead) -> bool:
        """The others are raced only in bulk."""
        is_outside_nodes = module_of(lead.site) == ORT_MODULE and not (lead.access.node or lead.access.is_read)
        return self._subject.variant.scenario.search.focus == "all" or not is_outside_nodes

    def _may_use_threads(self, script: Script) -> bool:
        plan, inventory = self._subject.plan, self._subject.inventory
        if inventory is not None and all(step.action.calls_code for step in script.steps):
            return inventory.has_pool or bool(inventory.libraries)
        is_of_runs = all(step.action.runs and not step.action.is_async for step in script.steps)
        return is_of_runs and (plan.uses_pool or plan.has_other_kernels)

    def _race_shards(self, script: Script, earlier: Sequence[Lead]) -> Round:
        """On the largest input, which is the likeliest to be split, and as the pool's first work."""
        step = script.steps[-1]
        step = dataclasses.replace(step, input=inputs_by_shape(self._subject, step)[-1][0])
        script = dataclasses.replace(script, steps=(step,), baseline_steps=0, needs_threads=True)
        leads = yield from self._audit(script, Audit(shards=True))
        races = sorted((race for lead in leads for race in races_of_shard(script, lead)), key=lambda race: race.rank)
        # Each write's first two stops are needed for it to count as raced.
        rounds = [self._run(races[: max(_MOST_LIKELY_RACES, 2 * len(leads))])]
        if len(self._subject.build.modules) > 1:
            rounds.append(search_started_threads(script, [*leads, *earlier], self._rng))
        yield from interleave(rounds, 2, head_start=_FIRST_RACES)

    def _race_the_rest(self, script: Script, leads: Sequence[Lead]) -> Round:
        """Every stop that is still missing, in the first state in which its write was seen."""
        writes = [lead for lead in leads if not lead.access.is_read]
        states = Counter(lead.site for lead in writes)
        groups = defaultdict(list)
        for lead in sorted({lead.site: lead for lead in reversed(writes)}.values(), key=lambda lead: lead.access.time):
            # What only one step wrote, a rival's run at an earlier stop might write in the victim's place.
            is_one_off = states[lead.site] == 1 and script.is_plain
            groups[lead.step, lead.started, section_of(lead) if is_one_off else None].append(lead)
        for group in groups.values():
            yield from self._race_group(script, group)

    def _race_group(self, script: Script, group: Sequence[Lead]) -> Round:
        """A rival's run may shift the victim's points, so a stop that was missed is sought from the step's entry."""
        stops = [(lead, at) for lead in group for at in stops_around(lead)]
        is_first = True
        while stops := [(lead, at) for lead, at in stops if _is_after(lead, at) in self._missing[lead.site]]:
            race = race_in_bulk(script, stops, is_hopeful=is_first and script.is_plain)
            raced = race.raced((yield from self._run_one(race)))
            if not raced and not is_first:
                self._forget_unreached(race)
                stops = stops[len(race.stops) :]
                continue
            tried = [(lead, dataclasses.replace(at, site=STEP_ENTRY, nth=0)) for lead, at in race.stops]
            stops, is_first = tried + stops[len(tried) :], False

    def _run(self, races: Sequence[Race]) -> Round:
        for race in races:
            outcome = yield from self._run_one(race)
            for at in self._detour_in(race.sites_of_rival(outcome)):
                yield from self._run_one(dataclasses.replace(race, rival_at=at, scouts=False))

    def _detour_in(self, sites: Sequence[Site]) -> list[Position]:
        """Code that runs only under contention, such as a wait or a retry, is in no audit. It shows as extra points."""
        visits = Counter(sites)
        more_than_ever = visits - self._most_visits
        self._most_visits |= visits
        return positions_of([site for site in sites if site in more_than_ever])[:_MOST_STOPS_IN_A_DETOUR]

    def _run_one(self, race: Race) -> Steps[Outcome]:
        outcome = yield race.trial()
        for number in race.raced(outcome):
            lead, at = race.stops[number]
            if not lead.access.is_read:
                self._missing[lead.site].discard(_is_after(lead, at))
                if written := self._explored.writes.get(self._where(lead.site)):
                    written.raced = not self._missing[lead.site]
        return outcome

    def _forget_unreached(self, race: Race) -> None:
        """An undisturbed step never came to these, so they belong to the audit's own settings, or its slowness."""
        for lead, _ in race.stops:
            if len(self._missing[lead.site]) == len(stops_around(lead)):
                self._explored.writes.pop(self._where(lead.site), None)

    def _note_seen(self, script: Script, lead: Lead) -> None:
        access, where = lead.access, self._where(lead.site)
        self._missing.setdefault(lead.site, {_is_after(lead, at) for at in stops_around(lead)})
        written = SharedWrite(
            lead.site, where, script.steps[lead.step].kind, access.memory, lead.locking, access.node, access.op_type
        )
        written.raced = not self._missing[lead.site]
        both = [self._explored.writes.get(where, written), written]
        self._explored.writes[where] = min(both, key=lambda each: WEAKEST_FIRST.index(each.locking))

    def _where(self, site: Site) -> str:
        return describe_site(site, self._subject.build.modules)


def _written_after_their_readers(script: Script, audited: History) -> tuple[int, ...]:
    """What the end of a window writes to its own session, no later run reads. So the runs before it are watched too."""
    opened = next((number for number, step in enumerate(script.steps) if step.action.opens_window), len(script.steps))
    later = [call for call in audited.calls if call.thread > opened and not script.steps[call.thread].action.runs]
    writes = [access for call in later for access in call.accesses if not (access.is_read or access.is_atomic)]
    return tuple(dict.fromkeys(access.address for access in writes))[:_MOST_WATCHED_WORDS]


def _name_nodes(script: Script, audit: Audit, leads: Sequence[Lead]) -> Round:
    """Only as far into the script as it takes to meet each write that is not routine."""
    suspects = [lead for lead in leads if not (lead.is_routine or lead.access.is_read)]
    first_steps = {lead.site: lead.step for lead in reversed(suspects) if script.steps[lead.step].action.runs}
    if first_steps:
        shortened = dataclasses.replace(script, steps=script.steps[: max(first_steps.values()) + 1])
        name_nodes(leads, (yield shortened.one_by_one(dataclasses.replace(audit, names_nodes=True))).history)


def _is_after(lead: Lead, at: Position) -> bool:
    return at.address == lead.site and (lead.access.is_in_call or at.instructions > 0)


def _problem_with(audited: History) -> str:
    if audited.death:
        return f"the process that lists them {'hung' if audited.death.kind == 'hang' else 'crashed'}"
    return audited.audit_problem
