"""Runs trials in a supervised worker, and checks them."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec

from ortstress.checks import Checked, check_all
from ortstress.checks.evidence import Evidence
from ortstress.checks.overlap import overlapping_calls
from ortstress.engine.load.follower import LoadFollower
from ortstress.engine.load.watcher import LoadWatcher
from ortstress.engine.outcome import Outcome
from ortstress.engine.postmortem import KilledFromOutside, examine, without_colour
from ortstress.engine.resources import rule_out_shortage
from ortstress.engine.subject import Subject
from ortstress.engine.surveys import unless_survey_caused
from ortstress.engine.watchdog import FIRST_RUN, HangLimits
from ortstress.engine.worker import Ended, Worker
from ortstress.errors import CannotRun
from ortstress.model.history import History
from ortstress.model.journal import UNFORKABLE_STATUS, Journal
from ortstress.model.plan import Build, ProcessPlan
from ortstress.model.trial import Mode, Trial
from ortstress.profiling.statistics import Statistics
from ortstress.profiling.trace import read_trace

# A case should fit in an attachment.
_MAX_KEPT_FILE_BYTES = 4 << 20
# One kill may be an accident. Three in a row are the trial's own need for memory.
_KILLS_TOLERATED = 2
# Code that sleeps through half the budget is hung, but a short budget must not make a hang of a slow start.
_LEAST_FIRST_SLEEP_SECONDS = 10.0
_decode_history = msgspec.json.Decoder(History).decode


@dataclass(frozen=True)
class Observers:
    """Who is shown what a trial leaves behind before it is deleted."""

    statistics: Statistics | None = None
    load: LoadWatcher = field(default_factory=LoadWatcher)
    # Told of a load's symptoms as they appear.
    found: Callable[[Outcome], None] | None = None


_NOBODY = Observers()


class Runner:
    def __init__(
        self,
        python: str,
        scratch: Path,
        stop: threading.Event | None = None,
        tell: Callable[[str], None] = lambda text: None,
        before_batch: Callable[[Subject, Sequence[Trial]], None] = lambda subject, trials: None,
    ) -> None:
        self.python = python
        self.scratch = scratch
        self.stop = stop or threading.Event()
        self._before_batch = before_batch
        self.tell = tell
        self._workers: dict[tuple[ProcessPlan, bool], Worker] = {}

    def build_of(self, process: ProcessPlan, is_template: bool = False) -> Build:
        return self.worker_for(process, is_template).build

    def run(self, subject: Subject, trial: Trial, observers: Observers = _NOBODY) -> Outcome:
        return self.run_some(subject, [trial], observers)[0]

    def run_some(self, subject: Subject, trials: Sequence[Trial], observers: Observers = _NOBODY) -> list[Outcome]:
        """The outcomes of the first trial and of as many more as one worker ran in a row.

        Running a batch and then checking it is faster than taking turns, since each stays in the CPU's caches.
        """
        batch = _leading_batch(subject, trials)
        self._before_batch(subject, batch)
        run_again = functools.partial(self.look_at, subject)
        return [unless_survey_caused(outcome, run_again) for outcome in self._run_batch(subject, batch, observers)]

    def look_at(self, subject: Subject, trial: Trial) -> Outcome:
        """For a survey whose symptoms are known already, and so need not be told from those that it causes."""
        self._before_batch(subject, [trial])
        return self._run_batch(subject, [trial], _NOBODY)[0]

    def _run_batch(self, subject: Subject, batch: Sequence[Trial], observers: Observers) -> list[Outcome]:
        for _ in range(_KILLS_TOLERATED if batch[0].load is None else 0):
            try:
                return self._attempt(subject, batch, observers)
            except KilledFromOutside as killed:
                self.tell(f"Trying a trial again: {killed}")
        return self._attempt(subject, batch, observers)

    def renew(self, subject: Subject) -> None:
        """The next trial gets a new process. So does its template, unless that has loaded the user's libraries."""
        for is_template in (False,) if subject.plan.code else (False, True):
            if worker := self._workers.get((subject.plan.process.binaries, is_template)):
                _renew(worker)

    def renew_all(self) -> None:
        for worker in self._workers.values():
            _renew(worker)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def adopt_template(self, worker: Worker) -> None:
        """One that was started for a default `ProcessPlan`."""
        self._workers[ProcessPlan().binaries, True] = worker

    def start_early(self, process: ProcessPlan, is_template: bool) -> Worker:
        """Lets a worker import ORT while something else is done."""
        key = process.binaries, is_template
        if key not in self._workers:
            self._workers[key] = Worker(self.python, process.binaries, self.scratch, self.stop, is_template)
        return self._workers[key]

    def worker_for(self, process: ProcessPlan, is_template: bool = False) -> Worker:
        worker = self.start_early(process, is_template)
        try:
            worker.await_start()
        except BaseException:
            del self._workers[process.binaries, is_template]
            raise
        return worker

    def worker_of(self, subject: Subject, trial: Trial) -> Worker:
        return self.worker_for(subject.plan.process, _needs_template(subject, trial))

    def journal_of(self, subject: Subject, trial: Trial) -> Journal:
        return self.worker_of(subject, trial).journal

    def _attempt(self, subject: Subject, batch: Sequence[Trial], observers: Observers) -> list[Outcome]:
        worker, outcomes = self.worker_of(subject, batch[0]), []
        if batch[0].fresh_process and not _runs_code(subject, batch[0]):
            _renew(worker)
        try:
            for outcome in self._follow(worker, subject, batch, observers):
                outcomes.append(outcome)
                if outcome.symptoms:
                    rule_out_shortage(outcome.symptoms, outcome.history.stderr, worker.traces, worker.pid, subject.plan)
                if _may_have_damaged_process(outcome):
                    if not worker.is_fresh:
                        worker.restart()
                    break  # what ran after it proves nothing, and runs again
            return outcomes
        except CannotRun:
            _renew(worker)  # it may be left with a dead device, or a load that still runs
            raise
        except EOFError as error:
            self._workers.pop((subject.plan.process.binaries, _needs_template(subject, batch[0]))).close()
            raise KilledFromOutside("with its parent") from error
        finally:
            _clear_traces(worker)

    def _follow(
        self, worker: Worker, subject: Subject, batch: Sequence[Trial], observers: Observers
    ) -> Iterator[Outcome]:
        first = batch[0]
        # An open trace grows by design, so a leak trial has none.
        plan = (subject.without_profiling if first.leak_seconds else subject).plan
        follower = (
            LoadFollower(subject, first, worker, observers.load, observers.statistics, observers.found)
            if first.load
            else None
        )
        worker.journal.reset(len(first.threads))
        worker.journal.take_shelved()  # left by a batch that was refused or interrupted
        try:
            request = {"id": worker.register(plan), "trials": batch}
            last = _decode_history(worker.ask("trials", request, _hang_limits(subject, batch), follower))
            last.stderr, earlier = without_colour(worker.take_stderr()), worker.journal.take_shelved()
        except Ended as ended:
            if ended.status == UNFORKABLE_STATUS:
                yield from self._follow(worker, subject, batch, observers)
                return
            earlier = worker.journal.take_shelved()
            last = examine(worker, batch[len(earlier)], ended)
        if follower is not None:
            yield follower.conclude(last)
            return
        files = _trace_files(worker)
        for trial, history in zip(batch, [*map(_decode_history, earlier), last], strict=False):
            traces = {path: read_trace(path) for path in _named_in(history, files) if not history.death}
            yield self._judge(
                subject,
                Evidence(plan, trial, history, traces, subject.expectations, subject.build.modules),
                observers.statistics,
            )

    def _judge(self, subject: Subject, evidence: Evidence, statistics: Statistics | None) -> Outcome:
        trial, history, traces = evidence.trial, evidence.history, dict(evidence.traces)
        # An audit's heap and settings are not the user's, so its runs are neither judged nor counted.
        checked = Checked() if trial.audit else check_all(evidence)
        runs = 0 if trial.audit else sum(call.traits.runs for call in history.calls)
        if history.memory_record:
            runs = history.memory_record.runs
        outcome = Outcome(
            subject,
            trial,
            history,
            checked.symptoms,
            runs,
            overlapping_calls(history),
            checked.cut_off,
            traces,
            gave_up=checked.gave_up,
        )
        for path, trace in traces.items():
            if statistics is not None and not (trace.problem or trial.audit):
                statistics.add_file(path)
            if checked.symptoms and os.path.getsize(path) <= _MAX_KEPT_FILE_BYTES:
                outcome.files[os.path.basename(path)] = Path(path).read_bytes()
        return outcome


def _needs_template(subject: Subject, trial: Trial) -> bool:
    if _runs_code(subject, trial):
        return trial.load is None
    return trial.is_forked and subject.build.control == "instructions"


def _runs_code(subject: Subject, trial: Trial) -> bool:
    return subject.plan.code is not None and trial.uses_code


def _renew(worker: Worker) -> None:
    with contextlib.suppress(EOFError):  # the next trial finds that out, and deals with it
        if not worker.is_fresh:
            worker.restart()


def _leading_batch(subject: Subject, trials: Sequence[Trial]) -> Sequence[Trial]:
    # Under a prefix of the scenario's own, the traces of two trials could collide.
    if trials[0].schedule is None or subject.names_its_traces:
        return trials[:1]

    def may_follow(trial: Trial) -> bool:
        is_same_worker = _needs_template(subject, trial) == _needs_template(subject, trials[0])
        return trial.schedule is not None and not trial.fresh_process and is_same_worker

    return [trials[0], *itertools.takewhile(may_follow, trials[1:])]


def _may_have_damaged_process(outcome: Outcome) -> bool:
    """A leak has filled it, at least, and a device's error outlasts the call. Later trials deserve a clean one."""
    plan = outcome.subject.plan
    if _needs_template(outcome.subject, outcome.trial):
        return False  # a fork takes its damage with it
    if _runs_code(outcome.subject, outcome.trial):
        return True  # a load has set the code up in the worker itself
    if outcome.symptoms and (plan.uses_pool or not all(provider.is_orts_own for provider in plan.providers)):
        return True
    return any(symptom.kind in ("wrong_output", "lock_order", "leak") for symptom in outcome.symptoms)


def _hang_limits(subject: Subject, batch: Sequence[Trial]) -> HangLimits:
    """Steps may load models and write traces, and all threads may share one core."""
    programs = [trial.steps for trial in batch]
    if not any(programs):
        return _first_hang_limits(subject)  # the inventory of the user's code, which learns how long its calls take
    # It learnt nothing if the code crashed, and a slow call on the way to that crash is no hang.
    if subject.inventory and subject.inventory.died_of == "crash":
        return _first_hang_limits(subject)
    sleep = max((step.action.seconds_asleep for steps in programs for step in steps), default=0)
    slowest = subject.plan.run_seconds + subject.creation_seconds
    recorded = max(map(len, programs)) * subject.plan.run_seconds if batch[0].load is None else 2.0
    # Where time is real, the user's code really sleeps.
    if subject.inventory and batch[0].mode in (Mode.LOAD, Mode.LEAK):
        sleep += subject.inventory.waited_seconds * len(batch[0].threads)
    return HangLimits(
        asleep_seconds=2 + sleep + 10 * slowest,
        cpu_seconds=6 + 50 * slowest * max(len(trial.threads) for trial in batch) + 20 * recorded,
        before_running=_first_hang_limits(subject) if subject.dies_serially else None,
    )


def _first_hang_limits(subject: Subject) -> HangLimits:
    asleep = max(_LEAST_FIRST_SLEEP_SECONDS, subject.variant.scenario.search.usual_seconds / 2)
    return replace(FIRST_RUN, asleep_seconds=min(FIRST_RUN.asleep_seconds, asleep))


def _trace_files(worker: Worker) -> list[str]:
    return [entry.path for entry in os.scandir(worker.traces)]


def _named_in(history: History, paths: Sequence[str]) -> list[str]:
    named = {window.path for window in history.windows}
    prefixes = tuple({f"{call.trace_prefix}_" for call in history.calls if call.trace_prefix})
    return [path for path in paths if path in named or path.startswith(prefixes)]


def _clear_traces(worker: Worker) -> None:
    with contextlib.suppress(OSError):
        for path in _trace_files(worker):
            os.unlink(path)
