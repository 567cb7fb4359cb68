"""Runs trials in a supervised worker, one at a time, and checks them."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

import msgspec

from ortstress.checks import check_all
from ortstress.checks.evidence import Evidence
from ortstress.checks.overlap import overlapping_calls
from ortstress.data.history import History
from ortstress.data.plan import Baseline, Build, Plan, ProcessPlan, SessionPlan
from ortstress.data.trial import RUN_KINDS, Trial
from ortstress.engine.load import LoadFollower, LoadWatcher
from ortstress.engine.outcome import Outcome
from ortstress.engine.postmortem import KilledFromOutside, examine, without_colour
from ortstress.engine.resources import rule_out_shortage
from ortstress.engine.subject import Subject
from ortstress.engine.watchdog import LOADING, Patience
from ortstress.engine.worker import Ended, Worker
from ortstress.errors import CannotRun
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import Trace, read_trace

_MAX_KEPT_FILE_BYTES = 4 << 20
_KILLS_TOLERATED = 2
_decode_history = msgspec.json.Decoder(History).decode


class Runner:
    def __init__(
        self,
        python: str,
        scratch: Path,
        stop: threading.Event | None = None,
        tell: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.python = python
        self.scratch = scratch
        self.stop = stop or threading.Event()
        self.statistics: Statistics | None = None
        self.watcher = LoadWatcher()
        # Called with each trial before it runs.
        self.save: Callable[[Subject, Trial], None] = lambda subject, trial: None
        self._tell = tell
        self._workers: dict[ProcessPlan, Worker] = {}

    def build_of(self, process: ProcessPlan) -> Build:
        return self._worker(process).build

    def baseline(self, process: ProcessPlan, session: SessionPlan, profiled: bool) -> tuple[Baseline, dict[str, Trace]]:
        worker = self._worker(process)
        try:
            request = {"id": worker.load(Plan(process, {session.name: session})), "session": session.name}
            worker.journal.reset(0)
            answer = worker.ask("baseline", request | {"profiled": profiled}, LOADING)
            worker.take_stderr()
            return msgspec.json.decode(answer, type=Baseline), _read_traces(worker)
        except Ended as ended:
            history = examine(worker, Trial((), ()), ended)
            how = history.death.signal if history.death and history.death.signal else "a hang"
            problem = f"session {session.name}: ORT fails with {how} on one thread, before any stress"
            raise CannotRun(f"{problem}, so there is nothing to compare with.\n{history.stderr[-3000:]}") from None
        except EOFError as error:
            raise KilledFromOutside("with its parent") from error
        finally:
            _clear_traces(worker)

    def run(self, subject: Subject, trial: Trial) -> Outcome:
        self.save(subject, trial)
        for _ in range(_KILLS_TOLERATED if trial.load is None else 0):
            try:
                return self._attempt(subject, trial)
            except KilledFromOutside as killed:
                self._tell(f"Trying a trial again: {killed}")
        return self._attempt(subject, trial)

    def renew(self, subject: Subject) -> None:
        """The next trial gets a new process."""
        with contextlib.suppress(EOFError):  # the next trial finds that out, and deals with it
            if not (worker := self._worker(subject.plan.process)).is_fresh:
                worker.restart()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _worker(self, process: ProcessPlan) -> Worker:
        binaries = process.binaries
        if binaries not in self._workers:
            self._workers[binaries] = Worker(self.python, binaries, self.scratch, self.stop)
        return self._workers[binaries]

    def _attempt(self, subject: Subject, trial: Trial) -> Outcome:
        if trial.fresh_process:
            self.renew(subject)
        worker = self._worker(subject.plan.process)
        try:
            outcome = self._follow(worker, subject, trial)
            if outcome.symptoms:
                rule_out_shortage(outcome.symptoms, outcome.history.stderr, worker.traces, worker.pid)
            # A fault may have damaged the process, and a leak has filled it: later trials deserve a clean one.
            tainted = any(symptom.kind in ("wrong_output", "lock_order", "leak") for symptom in outcome.symptoms)
            tainted |= bool(outcome.symptoms) and subject.plan.uses_pool
            if tainted and not worker.is_fresh:
                worker.restart()
            return outcome
        except EOFError as error:
            self._workers.pop(subject.plan.process.binaries).close()
            raise KilledFromOutside("with its parent") from error
        finally:
            _clear_traces(worker)

    def _follow(self, worker: Worker, subject: Subject, trial: Trial) -> Outcome:
        # An open trace grows by design, so a leak trial has none.
        plan = (subject.without_profiling if trial.leak_seconds else subject).plan
        follower = LoadFollower(subject, trial, worker, self.watcher, self.statistics) if trial.load else None
        worker.journal.reset(len(trial.threads))
        try:
            request = {"id": worker.load(plan), "trial": trial}
            history = _decode_history(worker.ask("trial", request, _patience(subject, trial), follower))
            history.stderr = without_colour(worker.take_stderr())
        except Ended as ended:
            history = examine(worker, trial, ended)
        if follower is not None:
            return follower.conclude(history)
        traces = {} if history.death else _read_traces(worker, history)
        evidence = Evidence(plan, trial, history, traces, subject.expectations, subject.build.modules)
        symptoms, cut_off = check_all(evidence)
        runs = history.memory[-1][0] if history.memory else sum(call.kind in RUN_KINDS for call in history.calls)
        outcome = Outcome(subject, trial, history, symptoms, runs, overlapping_calls(history), cut_off, traces)
        for path, trace in traces.items():
            if self.statistics is not None and not trace.problem:
                self.statistics.add_file(path)
            if symptoms and os.path.getsize(path) <= _MAX_KEPT_FILE_BYTES:
                outcome.files[os.path.basename(path)] = Path(path).read_bytes()
        return outcome


def _patience(subject: Subject, trial: Trial) -> Patience:
    """Steps may load models and write traces, and all threads may share one core."""
    steps = trial.steps
    sleep = max((step.settings["duration"] for step in steps if step.kind == "sleep"), default=0)
    slowest = subject.plan.run_seconds + subject.load_seconds
    recorded = len(steps) * subject.plan.run_seconds if trial.load is None else 2.0
    return Patience(
        asleep_seconds=2 + sleep + 10 * slowest,
        cpu_seconds=6 + 50 * slowest * len(trial.threads) + 20 * recorded,
    )


def _read_traces(worker: Worker, history: History | None = None) -> dict[str, Trace]:
    """Only those that the history speaks of, if one is given."""
    paths = [entry.path for entry in os.scandir(worker.traces)]
    if history is not None:
        named = {window.path for window in history.windows}
        prefixes = tuple({f"{call.result}_" for call in history.calls if call.kind == "run" and call.result})
        paths = [path for path in paths if path in named or path.startswith(prefixes)]
    return {path: read_trace(path) for path in paths}


def _clear_traces(worker: Worker) -> None:
    with contextlib.suppress(OSError):
        for entry in os.scandir(worker.traces):
            os.unlink(entry.path)
