"""`ortstress run`: set up, search or load, then explain what was found."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from ortstress.campaign.events import FindingExplained
from ortstress.campaign.supervisor import Supervisor
from ortstress.data.trial import Load, Thread, Trial
from ortstress.engine.load.follower import LoadWatcher
from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Observers, Runner
from ortstress.engine.subject import Subject
from ortstress.explain.triage import Triage
from ortstress.profiling.statistics import Statistics
from ortstress.scenario.variant import Variant
from ortstress.search.explored import Explored
from ortstress.search.portfolio import Portfolio, make_searchers

# The search leaves this much of the budget for each finding, up to a share of the whole.
_SECONDS_PER_FINDING, _MOST_OF_BUDGET = 3.0, 0.4
_LEAST_TRIAGE_SECONDS, _MOST_TRIAGE_SECONDS = 1.5, 12.0
_EVENTS_PER_WINDOW = 200_000
_DEFAULT_WINDOW_SECONDS = 2.0


class Run:
    def __init__(
        self,
        supervisor: Supervisor,
        variants: Sequence[Variant],
        workers: int = 1,
        watcher: LoadWatcher | None = None,
        remote: "Callable[[Run, Sequence[Subject]], None] | None" = None,
    ) -> None:
        self.supervisor = supervisor
        self.tally = supervisor.tally
        self.variants = variants
        self.search = variants[0].scenario.search
        self._watcher = watcher or LoadWatcher()
        # Runs the search somewhere other than on local workers.
        self.remote = remote
        config = variants[0].profiling
        self.statistics = Statistics(config, variants[0].scenario.seed) if config.active else None
        self._workers = workers
        self._observers: dict[Runner, Observers] = {}

    async def __call__(self) -> None:
        supervisor, tally = self.supervisor, self.tally
        tally.report.name = self.variants[0].scenario.name
        runners = [supervisor.new_runner() for _ in range(self._workers)]
        (subjects,) = await supervisor.on_threads(functools.partial(self._prepare, runners[0]))
        searched = [subject for subject in subjects if subject.variant.scenario.load is None]
        if searched:
            process = searched[0].plan.process
            await supervisor.on_threads(*(functools.partial(runner.build_of, process) for runner in runners))
        loaded = sum(load.duration for subject in subjects if (load := subject.variant.scenario.load))
        supervisor.begin(subjects, loaded + self.search.budget * bool(searched))
        if any(subject.plan.uses_pool and subject.variant.scenario.search.strategy != "stress" for subject in searched):
            tally.note("ORT's own pool threads run free: a schedule controls only the threads that call ORT.")
        for number, runner in enumerate(runners):
            statistics = self.statistics and Statistics(self.statistics.config, tally.report.seed + number)
            self._observers[runner] = Observers(statistics, self._watcher)
        try:
            if searched:
                await self._search(runners, searched)
            await supervisor.on_threads(functools.partial(self._run_loads, runners[0], subjects))
        finally:
            tally.report.search_seconds = round(tally.seconds, 3)
            self._merge_statistics()
        for runner in runners[1:]:
            runner.close()
        await supervisor.on_threads(functools.partial(self._explain_all, runners[0]))

    def _prepare(self, runner: Runner) -> list[Subject]:
        preparer = Preparer(runner, self.tally.note)
        return [preparer.prepare(variant) for variant in self.variants]

    def is_over(self) -> bool:
        findings, budget = len(self.tally.entries), self.search.budget
        reserve = min(_MOST_OF_BUDGET * budget, _SECONDS_PER_FINDING * findings)
        is_found = any(finding.kind in self.search.stop_at for finding in self.tally.report.findings)
        return is_found or self.tally.seconds >= budget - reserve

    async def _search(self, runners: Sequence[Runner], subjects: Sequence[Subject]) -> None:
        self.supervisor.activity = "searching"
        if self.remote is not None:
            await self.supervisor.on_threads(functools.partial(self.remote, self, subjects))
            return
        portfolio = Portfolio(make_searchers(subjects, None, len(runners), self.search.trials))
        try:
            await self.supervisor.on_threads(*(functools.partial(self._take_turns, r, portfolio) for r in runners))
        finally:
            self.count_explored(portfolio.explored)

    def count_explored(self, explored: Explored) -> None:
        coverage = self.tally.report.coverage
        coverage.boundaries_seen += explored.boundaries_seen
        coverage.boundaries_resolved += explored.boundaries_resolved

    def _take_turns(self, runner: Runner, portfolio: Portfolio) -> None:
        for strategy, outcome in portfolio.outcomes(
            functools.partial(runner.run_some, observers=self._observers[runner])
        ):
            self.tally.count(outcome, strategy)
            if self.is_over():
                return

    def _run_loads(self, runner: Runner, subjects: Sequence[Subject]) -> None:
        for subject in subjects:
            settings = subject.variant.scenario.load
            if settings is None:
                continue
            self.supervisor.activity = "under load"
            has_own = subject.uses_profiler(subject.program()) or subject.has_lanes
            window = settings.window or (_DEFAULT_WINDOW_SECONDS if self.statistics and not has_own else None)
            shapes = [shape for each in subject.expectations.values() for shape in each.shapes if shape]
            events = max((shape.total() for shape in shapes), default=1000)
            load = Load(
                settings.duration,
                settings.rate,
                window,
                max(1, _EVENTS_PER_WINDOW // events),
                self.tally.report.seed,
            )
            program = _with_every_input(subject)
            trial = dataclasses.replace(program, load=load)
            self.tally.count(runner.run(subject, trial, self._observers[runner]), "load")

    def _merge_statistics(self) -> None:
        if self.statistics is not None:
            for observers in self._observers.values():
                if observers.statistics is not None:
                    self.statistics.merge(observers.statistics.collected)
            self.tally.report.statistics = self.statistics.summary()

    def _explain_all(self, runner: Runner) -> None:
        entries = sorted(self.tally.entries.values(), key=lambda entry: entry.finding.known)
        for done, entry in enumerate(entries):
            self.supervisor.activity = f"shrinking {entry.finding.kind}"
            share = (self.search.budget - self.tally.seconds) / (len(entries) - done)
            seconds = min(_MOST_TRIAGE_SECONDS, max(_LEAST_TRIAGE_SECONDS, share))
            triage = Triage(runner, entry, seconds * 0.7)
            outcome = self.supervisor.shown[id(entry.finding)] = triage.explain()
            self.supervisor.bus.emit(
                FindingExplained(entry.finding, entry.key[1], outcome, triage.elsewhere(), seconds * 0.3)
            )


def _with_every_input(subject: Subject) -> Trial:
    """A load loops over its steps, so a thread with few of them is repeated until it has met every input."""
    inputs = max(plan.input_count for plan in subject.plan.sessions.values())
    threads = tuple(Thread(t.name, t.steps * (inputs if len(t.steps) < inputs else 1)) for t in subject.threads)
    return dataclasses.replace(subject, threads=threads).program()
