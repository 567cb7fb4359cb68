"""Set-up's serial runs: a new session, on one thread, given inputs in a stated order."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from ortstress.data.journal import CLOSING, RUNNING
from ortstress.data.plan import SessionPlan
from ortstress.data.serial import SerialAnswer, SerialRequest, SerialRun
from ortstress.data.tensors import Value, digest_of, fresh_copy
from ortstress.data.wire import revive
from ortstress.profiling.windows import Session
from ortstress.worker.context import PlanContext
from ortstress.worker.drivers.base import is_from_ort, one_line
from ortstress.worker.graphs.lane import trace_of_replays
from ortstress.worker.reference import References, save_answer

# Outputs are held to see whether they change later, but not so many as to fill the machine.
_MAX_HELD_BYTES = 1 << 28


def measure_baseline(context: PlanContext, plan: SessionPlan, asked: dict[str, Any]) -> SerialAnswer:
    request = revive(SerialRequest, asked)
    began = time.monotonic()
    try:
        if request.replays:
            return SerialAnswer(trace=trace_of_replays(context, plan))
        session = context.driver.open(plan, context.trace_prefix() if request.profiled else None)
    except Exception as error:
        if not _is_refusal(error):
            raise
        return SerialAnswer(refusal=one_line(error))
    creation_seconds = time.monotonic() - began
    runs = _Runs(context, plan, request.save_as)
    context.journal.enter(RUNNING)
    for number in request.inputs:
        if not runs.succeeds(session, number):
            break
    context.journal.enter(CLOSING)
    trace = str(session.end_profiling()) if request.profiled else ""
    del session
    return SerialAnswer(creation_seconds, runs.judged_again(), trace)


class _Runs:
    def __init__(self, context: PlanContext, plan: SessionPlan, save_as: str) -> None:
        self._progress = context.journal.progress
        self._references = References(plan)
        self._answer_file = Path(plan.folder) / save_as if save_as else None
        self._runs: list[SerialRun] = []
        self._held: dict[int, list[Value]] = {}
        self._held_bytes = 0

    def succeeds(self, session: Session, number: int) -> bool:
        references = self._references
        feed = fresh_copy(references.feeds[number])
        self._progress[0] += 1
        began, cpu_before = time.monotonic(), time.thread_time()
        try:
            outputs = session.run(None, feed)
        except Exception as error:
            if not _is_refusal(error):
                raise
            self._runs.append(SerialRun(number, 0.0, 0.0, error=one_line(error)))
            return False
        run = SerialRun(number, time.monotonic() - began, time.thread_time() - cpu_before)
        self._progress[0] += 1
        run = dataclasses.replace(run, digests=tuple(map(digest_of, outputs)))
        if self._answer_file is not None:
            save_answer(self._answer_file, outputs)
        elif mismatch := references.changed_input(number, feed) or references.mismatch(number, outputs):
            run = dataclasses.replace(run, mismatch=mismatch, differing=tuple(references.differences(number, outputs)))
        elif self._held_bytes < _MAX_HELD_BYTES:
            self._held[len(self._runs)] = outputs
            self._held_bytes += sum(getattr(output, "nbytes", 0) for output in outputs)
        self._runs.append(run)
        return True

    def judged_again(self) -> tuple[SerialRun, ...]:
        for index, outputs in self._held.items():
            run = self._runs[index]
            if mismatch := self._references.mismatch(run.input, outputs):
                later = f"{mismatch}; it was right when the call returned, and changed later"
                self._runs[index] = dataclasses.replace(run, mismatch=later)
        return tuple(self._runs)


def _is_refusal(error: Exception) -> bool:
    """Running short of memory says nothing about the model or its inputs."""
    return (is_from_ort(error) or isinstance(error, ValueError)) and not isinstance(error, MemoryError)
