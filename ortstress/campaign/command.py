"""`ortstress exec` and the replay of its cases: a run and a replay whose subject is a command."""

import dataclasses
import time
from collections.abc import Sequence

from ortstress.campaign.events import Finished
from ortstress.campaign.replay import Replay
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.engine.command.prepare import prepare_command
from ortstress.engine.command.runner import CommandRunner
from ortstress.engine.runner import Runner
from ortstress.engine.subject import Subject
from ortstress.explain.command import name_places
from ortstress.explain.findings import Entry, Provenance, describe
from ortstress.explain.names import locate
from ortstress.explain.shrink import shrink
from ortstress.model.command import CommandPlan
from ortstress.model.sites import module_of, offset_of
from ortstress.model.trial import Trial
from ortstress.scenario.variant import Variant
from ortstress.search.hunt import Reproducer

_REPLAYS = 20


class CommandRun(Run):
    def __init__(self, variant: Variant, plan: CommandPlan, tally: Tally, workers: int) -> None:
        super().__init__([variant], tally, workers)
        self._plan = plan

    def _set_up(self, runners: Sequence[Runner]) -> list[Subject]:
        assert isinstance(runners[0], CommandRunner)
        began = time.monotonic()
        subject = prepare_command(runners[0], self._variants[0], self._plan, self.tally.note)
        self.tally.begin([subject], self._allow_search(time.monotonic() - began))
        return [subject]

    def _explain(self, runner: Runner, entry: Entry, seconds: float) -> None:
        finding, subject = entry.finding, entry.best.subject
        reproducer = Reproducer(runner, lambda symptom: symptom.key == entry.key)
        deadline = time.monotonic() + seconds / 3

        def fails(trial: Trial) -> bool:
            return reproducer.repeat(subject, trial, 1, 0).outcome is not None

        smallest = shrink(entry.best.trial, fails, lambda: time.monotonic() > deadline)
        # In new processes, as a replay will have it.
        catch = reproducer.repeat(
            subject, dataclasses.replace(smallest, from_template=False), _REPLAYS, seconds * 2 / 3
        )
        outcome = self._explained[id(finding)] = catch.outcome or entry.best
        symptom = outcome.symptom(entry.key)
        assert symptom is not None
        finding.replay = finding.variants[0].replay = catch.rate
        describe(finding, outcome, symptom)
        name_places(finding, outcome, symptom)
        if self.tally.cases is not None:
            self.tally.cases.rewrite(finding, entry.key[1], outcome, Provenance(subject))

    def _name_leads(self, runner: Runner, subjects: Sequence[Subject]) -> None:
        plan = subjects[0].plan.command
        assert plan is not None
        for write in self.tally.unlocked_writes():
            if module_of(write.site) <= len(plan.modules):
                self._functions[write.where] = locate(
                    plan.modules[module_of(write.site) - 1], offset_of(write.site)
                ).name


class CommandReplay(Replay):
    def conclude(self, unfinished: str = "") -> Finished:
        finished = super().conclude(unfinished)
        if finished.report.findings and self._catch.outcome is not None and self._symptom is not None:
            name_places(finished.report.findings[0], self._catch.outcome, self._symptom)
        return finished
