"""The directed search: list the writes to shared memory, and race exactly those. docs/audit.md has the design.

A write is only a lead. What counts is a wrong answer, an error, a crash or a hang in an ordinary trial.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from ortstress.data.audit import Audit
from ortstress.data.history import History
from ortstress.data.plan import CPU
from ortstress.data.sites import STEP_ENTRY, Site, describe_site
from ortstress.data.trial import Position
from ortstress.engine.subject import Subject
from ortstress.search.explored import Explored, SharedWrite
from ortstress.search.rounds import Assignment, Round, Steps
from ortstress.search.writes.leads import WEAKEST_FIRST, Lead, leads_of, name_nodes
from ortstress.search.writes.races import Race, race_in_bulk, races_of, races_of_shard, stops_around
from ortstress.search.writes.scripts import Script, inputs_by_shape, scripts_of

# Races up to this rank follow their script's audit at once. The rest wait until every write has been raced once.
_LIKELY_RANK = 7
# So that one script with many leads does not keep the others from being audited.
_MOST_LIKELY_RACES = 60
# Stops in one trial of routine writes. Each may cost a rival's run, and the budget is looked at between trials.
_STOPS_IN_BULK = 32
# Beyond this the other strategies are the better use of the budget.
_MOST_UNLIKELY_RACES = 600


def search_shared_writes(given: Assignment) -> Round:
    subject, explored = given.subject, given.explored
    if subject.build.control != "instructions":
        explored.audit_problem = subject.build.control_note
    elif any(session.provider != CPU for session in subject.plan.sessions.values()):
        explored.audit_problem = "only sessions on the CPU provider can be audited"
    else:
        # Noted before the first trial, so that an audit which never gets a turn is a gap too.
        explored.audits_begun.add(subject.variant.label)
        return _DirectedSearch(subject, explored).rounds(_new_scripts(subject, given.earlier))
    return _no_trials()


def _no_trials() -> Round:
    yield from ()


def _new_scripts(subject: Subject, earlier: Sequence[Subject]) -> list[Script]:
    """A large model's audits are too dear to repeat for each variant."""
    taken = [script.essence for other in earlier if subject.is_large for script in scripts_of(other)]
    return [script for script in scripts_of(subject) if script.essence not in taken]


class _DirectedSearch:
    def __init__(self, subject: Subject, explored: Explored) -> None:
        self._subject = subject
        self._explored = explored
        # By write: the stops beside it that no trial has made yet. Each is told by whether it comes after the write.
        self._missing: dict[Site, set[bool]] = {}

    def rounds(self, scripts: Sequence[Script]) -> Round:
        audited: list[tuple[Script, list[Lead]]] = []
        unlikely: list[Race] = []
        for script in scripts:
            if script.rivals:
                leads = yield from self._audit(script, Audit())
                audited.append((script, leads))
                races = races_of(script, [lead for lead in leads if not lead.is_routine])
                likely = [race for race in races if race.rank <= _LIKELY_RANK][:_MOST_LIKELY_RACES]
                unlikely += races[len(likely) :]
                yield from self._run(likely)
            if self._may_use_threads(script):
                yield from self._race_shards(script)
        self._explored.audits_finished.add(self._subject.variant.label)
        for script, leads in audited:
            yield from self._race_the_rest(script, leads)
        yield from self._run(sorted(unlikely, key=lambda race: race.rank)[:_MOST_UNLIKELY_RACES])

    def _audit(self, script: Script, audit: Audit) -> Steps[list[Lead]]:
        audited = (yield script.one_by_one(audit)).history
        if problem := _problem_with(audited):
            self._explored.audit_problem = problem
        if not any(call.accesses for call in audited.calls):
            return []
        surveyed = (yield script.one_by_one()).history
        leads = leads_of(audited, surveyed, len(script.steps))
        ordinary = {lead.site for lead in leads if lead.step < script.baseline_steps and not lead.access.is_read}
        leads = [lead for lead in leads if lead.site not in ordinary]
        writes = [lead for lead in leads if not lead.access.is_read]
        if any(not lead.is_routine and script.steps[lead.step].action.runs for lead in writes):
            name_nodes(leads, (yield script.one_by_one(dataclasses.replace(audit, names_nodes=True))).history)
        for lead in writes:
            self._note_seen(script, lead)
        return leads

    def _may_use_threads(self, script: Script) -> bool:
        plan = self._subject.plan
        is_of_runs = all(step.action.runs and not step.action.is_async for step in script.steps)
        return is_of_runs and (plan.uses_pool or bool(plan.process.custom_ops))

    def _race_shards(self, script: Script) -> Round:
        """On the largest input, which is the likeliest to be split, and as the pool's first work."""
        step = script.steps[-1]
        step = dataclasses.replace(step, input=inputs_by_shape(self._subject, step)[-1][0])
        script = dataclasses.replace(script, steps=(step,), baseline_steps=0)
        leads = yield from self._audit(script, Audit(shards=True))
        races = sorted((race for lead in leads for race in races_of_shard(script, lead)), key=lambda race: race.rank)
        # Each write's first two stops are needed for it to count as raced.
        yield from self._run(races[: max(_MOST_LIKELY_RACES, 2 * len(leads))])

    def _race_the_rest(self, script: Script, leads: Sequence[Lead]) -> Round:
        """Every stop that is still missing, in the first state in which its write was seen."""
        first = {lead.site: lead for lead in reversed(leads) if not lead.access.is_read}
        by_step = defaultdict(list)
        for lead in sorted(first.values(), key=lambda lead: lead.access.time):
            by_step[lead.step, lead.started].append(lead)
        for own in by_step.values():
            for turn_for_each, is_anchored in ((False, True), (True, True), (True, False)):
                stops = [
                    (lead, at if is_anchored else dataclasses.replace(at, site=STEP_ENTRY, nth=0))
                    for lead in own
                    for at in stops_around(lead)
                    if _is_after(lead, at) in self._missing[lead.site]
                ]
                for start in range(0, len(stops), _STOPS_IN_BULK):
                    race = race_in_bulk(script, stops[start : start + _STOPS_IN_BULK], turn_for_each)
                    reached = yield from self._run_one(race)
                    if not is_anchored:
                        self._forget_unreached(race, reached)

    def _run(self, races: Sequence[Race]) -> Round:
        for race in races:
            yield from self._run_one(race)

    def _run_one(self, race: Race) -> Steps[set[int]]:
        outcome = yield race.trial()
        for number in race.raced(outcome):
            lead, at = race.stops[number]
            if not lead.access.is_read:
                self._missing[lead.site].discard(_is_after(lead, at))
                if written := self._explored.writes.get(self._where(lead.site)):
                    written.raced = not self._missing[lead.site]
        return race.reached(outcome)

    def _forget_unreached(self, race: Race, reached: set[int]) -> None:
        """An instruction that a whole ordinary step never executes belongs to the audit's own settings."""
        for number, (lead, _) in enumerate(race.stops):
            if number not in reached and len(self._missing[lead.site]) == len(stops_around(lead)):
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


def _is_after(lead: Lead, at: Position) -> bool:
    return at.address == lead.site and (lead.access.is_in_call or at.instructions > 0)


def _problem_with(audited: History) -> str:
    if audited.death:
        return f"the audit's process {'hung' if audited.death.kind == 'hang' else 'crashed'}"
    return audited.audit_problem
