"""The frame around runs and replays: scratch space, warm workers, signals and progress."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, Self

import anyio
import msgspec

from ortstress.campaign.events import Finished, Progressed
from ortstress.campaign.tally import Tally
from ortstress.cases.format_1 import StoredTrial
from ortstress.engine.results import Report
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import Runtime
from ortstress.engine.subject import Subject
from ortstress.engine.worker import Interrupted
from ortstress.errors import BadInput, Unavailable, explain_failure
from ortstress.model.scratch import scratch_folder
from ortstress.model.trial import Trial

# Runs beside each job, given the scratch folder.
Service = Callable[[Path], AbstractAsyncContextManager[None]]
# Often enough for a progress bar to look alive, and for Ctrl-C to feel prompt.
_PROGRESS_SECONDS = 0.2
# After a signal, a job that has not stopped by then is left behind, so that there is time for its report.
_STOPPING_SECONDS = 0.4


class Job(Protocol):
    # Takes the workers' notes, and has the listeners.
    tally: Tally
    workers: int

    def perform(self, runners: Sequence[Runner]) -> None:
        """Called once, on a thread of its own, with a runner for each worker."""

    def progress(self) -> Progressed:
        """Called a few times a second while `perform` runs."""

    def conclude(self, unfinished: str) -> Finished:
        """Called once `perform` has ended, for any reason but bad input. `unfinished` says why it ended early."""


class Supervisor:
    """Inside `with`, it supervises any number of jobs in turn, which share its workers."""

    def __init__(
        self,
        runtime: Runtime,
        out: Path | None = None,
        service: Service | None = None,
        new_runner: Callable[..., Runner] = Runner,
    ) -> None:
        self._runtime = runtime
        self._new_runner = new_runner
        # Set by a signal, or by a thread of the job that has failed. Every worker is interrupted.
        self._stop = threading.Event()
        self._out = out
        self._service = service
        self._cleanup = contextlib.ExitStack()
        self._runners: list[Runner] = []
        self._job: Job | None = None
        self._is_signalled = False

    def __enter__(self) -> Self:
        self._scratch = Path(self._cleanup.enter_context(scratch_folder()))
        if threading.current_thread() is threading.main_thread():
            self._take_signals()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _take_signals(self) -> None:
        """Until the end of `with`, so that no signal cuts a report short."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        for number in numbers:
            self._cleanup.callback(signal.signal, number, signal.signal(number, self._on_signal))

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_signalled = True

    def _runners_for(self, job: Job) -> list[Runner]:
        while len(self._runners) < job.workers:
            runner = self._new_runner(self._runtime.python, self._scratch, self._stop, self._note, self._trial_saver())
            self._runners.append(self._cleanup.enter_context(runner))
        return self._runners[: job.workers]

    def supervise(self, job: Job) -> Report:
        """Bad input raises. Anything else, Ctrl-C included, ends in a report of what was found so far."""
        self._job = job
        self._stop.clear()
        failure = anyio.run(self._attend, job)
        if failure is not None:
            for runner in self._runners:
                runner.close()  # its worker may be in the middle of a trial
        if isinstance(failure, BadInput):
            raise failure
        if failure is None and self._is_signalled:
            failure = Interrupted()
        unfinished = _why_unfinished(failure)
        finished = job.conclude(unfinished)
        report = finished.report
        report.interrupted = isinstance(failure, Interrupted)
        report.unavailable = isinstance(failure, Unavailable)
        if unfinished and report.verdict == "fail":
            report.notes.append(f"Stopped early: {unfinished}")
        job.tally.bus.emit(finished)
        return report

    def _note(self, text: str) -> None:
        assert self._job is not None
        self._job.tally.note(text)

    def _trial_saver(self) -> Callable[[Subject, Sequence[Trial]], None]:
        """If the whole machine goes down, a file says which trials were running."""
        if self._out is None:
            return lambda subject, trials: None
        path = self._out / f"running-{os.getpid()}-{len(self._runners) + 1}.json"
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        self._cleanup.callback(path.unlink, missing_ok=True)
        self._cleanup.callback(os.close, file)
        longest = 0

        def save(subject: Subject, trials: Sequence[Trial]) -> None:
            nonlocal longest
            stored = [StoredTrial.of(trial) for trial in trials]
            text = msgspec.json.encode({"format": 1, "variant": subject.variant.label, "trials": stored})
            # Padding is far cheaper than truncating.
            longest = max(longest, len(text))
            # A full disk shows where it matters: in a case, or in the report.
            with contextlib.suppress(OSError):
                os.pwrite(file, text.ljust(longest), 0)

        return save

    async def _attend(self, job: Job) -> Exception | None:
        """Returns what ended the job, since a task group would wrap it if it were raised."""
        service = self._service(self._scratch) if self._service else contextlib.nullcontext()
        failure = None
        async with service, anyio.create_task_group() as group:
            group.start_soon(self._keep_watch, job, group.cancel_scope)
            try:
                await anyio.to_thread.run_sync(job.perform, self._runners_for(job), abandon_on_cancel=True)
            except Exception as error:
                failure = error
            group.cancel_scope.cancel()
        return failure

    async def _keep_watch(self, job: Job, scope: anyio.CancelScope) -> None:
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            # Not in the handler, which may not take an event's lock; and again and again, since a search may clear it.
            if self._is_signalled:
                self._stop.set()
                scope.deadline = min(scope.deadline, anyio.current_time() + _STOPPING_SECONDS)
            with contextlib.suppress(OSError):
                await anyio.to_thread.run_sync(job.tally.bus.emit, job.progress())


def _why_unfinished(failure: Exception | None) -> str:
    if failure is None:
        return ""
    return "interrupted" if isinstance(failure, Interrupted) else explain_failure(failure)


def on_threads(stop: threading.Event, tasks: Sequence[Callable[[], object]]) -> None:
    """Runs the tasks side by side. If one fails, the others are told to stop, and its error is raised."""
    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            for future in as_completed([pool.submit(task) for task in tasks]):
                future.result()
        except BaseException:
            stop.set()
            raise
