"""Streams models through ordinary runs, several at a time."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortstress.campaign.events import Bus, Finished, Listener, Progressed
from ortstress.campaign.run import Run
from ortstress.campaign.search import Remote
from ortstress.campaign.supervisor import on_threads
from ortstress.campaign.sweep.sources import Item, Source
from ortstress.campaign.sweep.summary import Summary
from ortstress.campaign.tally import Tally
from ortstress.campaign.verdict import Policy, judge
from ortstress.cases.writer import CaseWriter
from ortstress.engine.results import ModelResult, Report
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import Runtime, describe_machine
from ortstress.engine.worker import Interrupted
from ortstress.errors import CannotRun, explain_failure
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.sources import Setting, variants_of
from ortstress.text import file_name, plural

# A runner's worker and scratch folder keep something of each model. Past either limit, they are replaced.
_MODELS_PER_RUNNER = 40
_SECONDS_PER_RUNNER = 20
# A provider may compile one model for an hour, and the others wait. So its set-up gets this many budgets.
_BUDGETS_FOR_SET_UP = 6
_LEAST_SET_UP_SECONDS = 60


@dataclass(frozen=True)
class SweepSettings:
    runtime: Runtime
    out: Path
    # Applied to every model's scenario.
    changes: Sequence[Setting]
    policy: Policy
    private: bool
    remote: Remote | None
    # Hears the events of every model's run.
    log: Listener
    # Makes what writes one model's report into a folder.
    report_writer: Callable[[Path], Listener]
    # Hears each row, and the part of the sweep that is done.
    on_row: Callable[[ModelResult, float], None]


class Sweep:
    """A job for a supervisor."""

    def __init__(self, source: Source, bus: Bus, workers: int, settings: SweepSettings) -> None:
        self.tally = Tally(bus)
        self.workers = workers
        self._source = source
        self._settings = settings
        self._began = time.monotonic()
        self._interrupted = threading.Event()
        # One for each thread, since a run that fails sets its runner's, and that must not end the sweep.
        self._stops = [threading.Event() for _ in range(workers)]
        # Guards the stream of items, which takes a while to make the next.
        self._taking = threading.Lock()
        # Guards the two below.
        self._adding = threading.Lock()
        policy = settings.policy
        self._summary = Summary(
            Report(name="sweep", strict=policy.strict, fail_on_gaps=policy.fail_on_gaps, machine=describe_machine())
        )
        self._position = 0.0

    def perform(self, runners: Sequence[Runner]) -> None:
        self._interrupted = runners[0].stop
        with contextlib.closing(self._source.items(runners[0].python, runners[0].scratch)) as items:
            numbered = enumerate(items, 1)
            on_threads(self._interrupted, [functools.partial(self._work, numbered, stop) for stop in self._stops])

    def progress(self) -> Progressed:
        if self._interrupted.is_set():
            for stop in self._stops:
                stop.set()
        with self._adding:
            models, trials, runs, findings = self._summary.counts
            activity = f"{self._position:.0%}, {plural(models, 'model')}"
        return Progressed(activity, time.monotonic() - self._began, trials, runs, findings)

    def conclude(self, unfinished: str) -> Finished:
        report = self._summary.report()
        report.seconds = report.search_seconds = round(time.monotonic() - self._began, 3)
        report.runs_per_second = round(report.runs / report.seconds, 1)
        report.kernels, gaps, doubt = self._source.account(report.models)
        report.gaps[:0] = gaps
        if all(row.verdict == "inconclusive" for row in report.models):
            doubt = doubt or "no model could be judged"
        report.verdict, report.reason = judge(report, unfinished or doubt)
        if report.verdict != "inconclusive":
            report.reason += f" in {plural(len(report.models), 'model')}"
        if report.kernels is not None:
            reached, missed = len(report.kernels.reached), len(report.kernels.missed)
            report.notes.append(f"Reached {reached} of {plural(reached + missed, 'operator')} with a CPU kernel.")
        return Finished(report, [])

    def _work(self, numbered: Iterator[tuple[int, Item]], stop: threading.Event) -> None:
        while True:
            stop.clear()
            with scratch_folder() as scratch, Runner(self._settings.runtime.python, Path(scratch), stop) as runner:
                until = time.monotonic() + _SECONDS_PER_RUNNER
                for _ in range(_MODELS_PER_RUNNER):
                    taken = self._take(numbered)
                    if taken is None:
                        return
                    if not self._examine(runner, *taken) or time.monotonic() > until:
                        break

    def _take(self, numbered: Iterator[tuple[int, Item]]) -> tuple[int, Item] | None:
        with self._taking:
            if self._interrupted.is_set():
                raise Interrupted
            return next(numbered, None)

    def _examine(self, runner: Runner, number: int, item: Item) -> bool:
        """Whether the run came to its own end, and so left the runner fit for another."""
        settings, run, unfinished = self._settings, None, ""
        folder = Path("models", f"{number}-{file_name(item.label)}")
        cases = CaseWriter(settings.out / folder, settings.runtime, settings.private)
        tally = Tally(Bus([settings.log]), cases, settings.policy)
        try:
            variants = variants_of(*item.read(), settings.changes)
            run = Run(variants, tally, remote=settings.remote)
            seconds = max(_LEAST_SET_UP_SECONDS, _BUDGETS_FOR_SET_UP * variants[0].scenario.search.most_seconds)
            with _limiting_set_up(run, runner.stop, seconds):
                run.perform([runner])
        except Interrupted:
            unfinished = "interrupted"
        except Exception as error:  # whatever one model does, the others still get their turn
            unfinished = explain_failure(error)
        finished = run.conclude(unfinished) if run else Finished(tally.report(unfinished), [])
        report = finished.report
        is_kept = bool(report.findings) or (item.keeps_report and report.trials > 0)
        if is_kept:
            (settings.out / folder).mkdir(parents=True, exist_ok=True)
            settings.report_writer(settings.out / folder)(finished)
        item.discard()
        causes = {id(entry.finding): entry.key[1] for entry in tally.entries.values()}
        with self._adding:
            self._position = max(self._position, item.position)
            kept_in = folder.as_posix() if is_kept else None
            row = self._summary.add(number, item.name, report, [causes[id(each)] for each in report.findings], kept_in)
            settings.on_row(row, self._position)
        return not unfinished


@contextlib.contextmanager
def _limiting_set_up(run: Run, stop: threading.Event, seconds: float) -> Iterator[None]:
    is_overdue = threading.Event()

    def give_up() -> None:
        if run.is_setting_up:
            is_overdue.set()
            stop.set()

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if is_overdue.is_set():
            raise CannotRun(f"its set-up was given up after {seconds:.0f} s. Raise --budget to wait longer.")
