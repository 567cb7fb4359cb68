"""The frame around a run or a replay: scratch space, workers, signals, progress and the final report."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec

from ortstress.campaign.events import Bus, Finished, Progressed, Started
from ortstress.campaign.tally import Tally
from ortstress.data.trial import Trial
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Report
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import Runtime
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Interrupted
from ortstress.errors import BadInput, CannotRun

T = TypeVar("T")
_PROGRESS_SECONDS = 0.25


class Supervisor:
    def __init__(self, runtime: Runtime, bus: Bus, out: Path | None = None, strict: bool = False) -> None:
        self.runtime = runtime
        self.bus = bus
        self.tally = Tally(bus, strict)
        self.stop = threading.Event()
        self.activity = ""
        # The trial that each finding describes, by the finding's id.
        self.shown: dict[int, Outcome] = {}
        self._out = out
        self._runners: list[Runner] = []
        self._cleanup = contextlib.ExitStack()
        self._scratch = Path()
        # Runs beside the job, given the scratch folder.
        self.service: Callable[[Path], AbstractAsyncContextManager[None]] = lambda scratch: contextlib.nullcontext()

    def new_runner(self) -> Runner:
        arguments = self.runtime.python, self._scratch, self.stop, self.tally.note
        if self._out is None:
            runner = Runner(*arguments)
        else:
            path = self._out / f"running-{os.getpid()}-{len(self._runners) + 1}.json"
            runner = Runner(*arguments, self._trial_saver(path))
        self._runners.append(self._cleanup.enter_context(runner))
        return runner

    def _trial_saver(self, path: Path) -> Callable[[Subject, Sequence[Trial]], None]:
        """If the whole machine goes down, this file says which trials were running."""
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        self._cleanup.callback(path.unlink, missing_ok=True)
        self._cleanup.callback(os.close, file)
        longest = 0

        def save(subject: Subject, trials: Sequence[Trial]) -> None:
            nonlocal longest
            text = msgspec.json.encode({"format": 1, "variant": subject.variant.label, "trials": trials})
            # Padding is far cheaper than truncating.
            longest = max(longest, len(text))
            os.pwrite(file, text.ljust(longest), 0)

        return save

    def begin(self, subjects: Sequence[Subject], seconds: float) -> None:
        build = subjects[0].build
        self.bus.emit(Started(subjects[0].variant.scenario.name, build, subjects, seconds))
        if build.control != "instructions":
            self.tally.note(
                f"Threads are controlled only between steps and guard lines, not inside ORT: {build.control_note}."
            )
        self.tally.begin(subjects)

    async def on_threads(self, *jobs: Callable[[], T]) -> list[T]:
        """If one job fails, the others are told to stop."""
        results: dict[int, T] = {}
        failures: list[Exception] = []
        limiter = anyio.CapacityLimiter(len(jobs))

        async def run(number: int) -> None:
            try:
                results[number] = await anyio.to_thread.run_sync(jobs[number], limiter=limiter)
            except Exception as error:
                failures.append(error)
                self.stop.set()

        async with anyio.create_task_group() as group:
            for number in range(len(jobs)):
                group.start_soon(run, number)
        if failures:
            raise failures[0]
        return [results[number] for number in range(len(jobs))]

    def supervise(self, job: Callable[[], Awaitable[Report | None]]) -> Report:
        """Bad input raises. Anything else, Ctrl-C included, ends in a report of what was found so far."""
        unfinished = ""
        with self._cleanup:
            try:
                self._scratch = Path(self._cleanup.enter_context(scratch_folder()))
                report = anyio.run(self._attend, job)
            except Interrupted:
                self.tally.report.interrupted, report, unfinished = True, None, "interrupted"
            except (CannotRun, OSError) as error:
                report, unfinished = None, explain_failure(error)
                if self.tally.report.findings:
                    self.tally.report.notes.append(f"Stopped early: {unfinished}")
        report = report or self.tally.conclude(unfinished)
        self.bus.emit(Finished(report, self._timelines(report)))
        return report

    def _timelines(self, report: Report) -> list[tuple[Finding | None, Outcome]]:
        samples = {id(entry.finding): entry.best for entry in self.tally.entries.values()} | self.shown
        shown: list[tuple[Finding | None, Outcome]] = [(f, samples[id(f)]) for f in report.findings if id(f) in samples]
        return shown + ([(None, self.tally.busiest)] if self.tally.busiest else [])

    async def _attend(self, job: Callable[[], Awaitable[Report | None]]) -> Report | None:
        async with self._watched(), self.service(self._scratch):
            try:
                return await job()
            except (Interrupted, BadInput, CannotRun, OSError) as error:
                failure = error  # raised outside the task group, which would wrap it
        raise failure

    @contextlib.asynccontextmanager
    async def _watched(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as group:
            group.start_soon(self._report_progress)
            if threading.current_thread() is threading.main_thread():
                group.start_soon(self._stop_on_signal)
            yield
            group.cancel_scope.cancel()

    async def _stop_on_signal(self) -> None:
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:
            async for _ in signals:
                self.stop.set()

    async def _report_progress(self) -> None:
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            report = self.tally.report
            progress = Progressed(self.activity, self.tally.seconds, report.trials, report.runs, len(report.findings))
            with contextlib.suppress(OSError):
                await anyio.to_thread.run_sync(self.bus.emit, progress)


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="ortstress-", ignore_cleanup_errors=True)


def explain_failure(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    where = f" {error.filename}" if error.filename else " a file"
    return f"cannot use{where}: {error.strerror or error}. Check the space and permissions of --out and TMPDIR."
