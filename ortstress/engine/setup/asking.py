"""Has a worker make serial runs, and survives what they do to it."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ortstress.checks.evidence import Symptom
from ortstress.engine.postmortem import KilledFromOutside, examine
from ortstress.engine.resources import rule_out_shortage
from ortstress.engine.runner import Runner
from ortstress.engine.watchdog import HangLimits
from ortstress.engine.worker import Ended, Worker
from ortstress.model.history import History
from ortstress.model.plan import Plan, ProcessPlan, SessionPlan
from ortstress.model.serial import SerialAnswer, SerialRequest, SerialRun
from ortstress.model.trial import Thread, Trial

_ONE_THREAD = Trial((), (Thread("serial", ()),))


@dataclass(frozen=True)
class Observation:
    request: SerialRequest
    answer: SerialAnswer
    # If the worker crashed or hung. The answer is then empty.
    ending: History | None = None

    @property
    def runs(self) -> tuple[SerialRun, ...]:
        return self.answer.runs

    @property
    def error(self) -> str:
        return self.answer.refusal or next((run.error for run in self.runs if run.error), "")

    @property
    def differing(self) -> set[str]:
        return {name for run in self.runs for name in run.differing}

    @property
    def has_failed(self) -> bool:
        """Whether the runs did not all return."""
        return self.ending is not None or bool(self.error)

    @property
    def is_clean(self) -> bool:
        return not self.has_failed and not any(run.mismatch for run in self.runs)

    def trace_text(self) -> str:
        return Path(self.answer.trace).read_text(errors="replace") if self.answer.trace else ""


class Asker:
    """Traces are moved to `folder`, where they stay."""

    def __init__(self, runner: Runner, process: ProcessPlan, folder: Path) -> None:
        self._runner = runner
        self._process = process
        self.folder = folder
        # A worker that holds a session, and has run it only in forks.
        self._unspent_pid = 0

    def with_global_pool(self, pool: tuple[int, int] | None) -> "Asker":
        if pool is None:
            return self
        return Asker(self._runner, dataclasses.replace(self._process, global_pool=pool), self.folder)

    def ask(
        self, plan: SessionPlan, request: SerialRequest, hang_limits: HangLimits, fresh: bool = False
    ) -> Observation:
        """With `fresh`, in a process in which nothing has run."""
        worker = self._runner.worker_for(self._process)
        try:
            if fresh and not worker.is_fresh and worker.pid != self._unspent_pid:
                worker.restart()
            request = dataclasses.replace(request, forked=fresh and plan.is_expensive and plan.traits.can_fork)
            observation = self._observe(worker, plan, request, hang_limits)
            self._unspent_pid = worker.pid if observation.answer.was_forked else 0
            if observation.error:
                symptoms = [Symptom("run_error", "", observation.error)]
                rule_out_shortage(symptoms, "", worker.traces, worker.pid, Plan(self._process, {plan.name: plan}))
            # A wrong answer may have damaged the process, and a profiled run changes a global pool for good.
            is_spoilt = self._process.global_pool or any(run.mismatch for run in observation.runs)
            if is_spoilt and not worker.is_fresh:
                worker.restart()
            return observation
        except EOFError as error:
            raise KilledFromOutside("with its parent") from error

    def finish(self) -> None:
        """Call before the worker is used for anything else."""
        pid, self._unspent_pid = self._unspent_pid, 0
        if pid and (worker := self._runner.worker_for(self._process)).pid == pid:
            worker.restart()

    def _observe(
        self, worker: Worker, plan: SessionPlan, request: SerialRequest, hang_limits: HangLimits
    ) -> Observation:
        try:
            message = {"id": worker.register(Plan(self._process, {plan.name: plan})), "session": plan.name}
            worker.journal.reset(1)
            reply = worker.ask("baseline", message | {"request": request}, hang_limits)
            worker.take_stderr()
            answer = msgspec.json.decode(reply, type=SerialAnswer)
            if answer.trace and os.path.exists(answer.trace):
                kept = Path(answer.trace).rename(self.folder / os.path.basename(answer.trace))
                return Observation(request, dataclasses.replace(answer, trace=str(kept)))
            return Observation(request, dataclasses.replace(answer, trace=""))
        except Ended as ended:
            return Observation(request, SerialAnswer(), examine(worker, _ONE_THREAD, ended))
        finally:
            for path in worker.traces.iterdir():
                path.unlink()
