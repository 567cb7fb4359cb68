"""Set-up's serial runs: a new session, on one thread, given inputs in a stated order."""

import dataclasses
import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from ortstress.model.journal import CLOSING, RUNNING
from ortstress.model.plan import SessionPlan
from ortstress.model.serial import SerialAnswer, SerialRequest, SerialRun
from ortstress.model.tensors import Value, digest_of, fresh_copy
from ortstress.model.wire import revive
from ortstress.profiling.windows import Session
from ortstress.scheduler.libraries import numbered_by_build_id
from ortstress.workers.context import PlanContext
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.dying import die_with_parent
from ortstress.workers.forks import ForkDied
from ortstress.workers.graphs.lane import trace_of_replays
from ortstress.workers.provider_profiles import take_profiles
from ortstress.workers.providers import nodes_by_provider
from ortstress.workers.reference import References, save_answer

# Outputs are held to see whether they change later, but not so many as to fill the machine.
_MAX_HELD_BYTES = 1 << 28


@dataclasses.dataclass(eq=False)
class _Created:
    # Equal for plans that give the same session.
    key: str
    session: Session
    seconds: float


# At most one session, which only forks of this process have run. It saves loading a large model for every input.
_unrun: list[_Created] = []


def measure_baseline(context: PlanContext, plan: SessionPlan, asked: dict[str, Any]) -> SerialAnswer:
    request = revive(SerialRequest, asked)
    try:
        if request.replays:
            return SerialAnswer(trace=trace_of_replays(context, plan))
        created = _create(context, plan, request)
    except Exception as error:
        if not _is_refusal(error):
            raise
        return SerialAnswer(refusal=one_line(error))
    if created in _unrun:
        return _in_fork(lambda: _run_all(context, plan, request, created))
    return _run_all(context, plan, request, created)


def _create(context: PlanContext, plan: SessionPlan, request: SerialRequest) -> _Created:
    key = repr(dataclasses.replace(plan, folder="", input_count=0, uncompared=(), unchecked=()))
    if request.forked and _unrun and _unrun[0].key == key:
        return _unrun[0]
    _unrun.clear()
    began, before = time.monotonic(), _threads_and_files()
    session = context.driver.open(plan, context.trace_prefix() if request.profiled else None)
    created = _Created(key, session, time.monotonic() - began)
    # A fork would lose a thread that the session started, and share a file that it opened.
    if request.forked and before and _threads_and_files() == before:
        _unrun.append(created)
    return created


def _threads_and_files() -> list[int]:
    """Empty where that cannot be known."""
    return [len(os.listdir(folder)) for folder in ("/proc/self/task", "/proc/self/fd") if os.path.isdir(folder)]


def _run_all(context: PlanContext, plan: SessionPlan, request: SerialRequest, created: _Created) -> SerialAnswer:
    session, runs = created.session, _Runs(context, plan, request.save_as)
    context.journal.enter(RUNNING)
    for number in request.inputs:
        if not runs.succeeds(session, number):
            break
    context.journal.enter(CLOSING)
    trace = str(session.end_profiling()) if request.profiled else ""
    nodes = None if plan.traits.is_orts_own else nodes_by_provider(session)
    libraries = numbered_by_build_id() if plan.traits.is_controlled_as_loaded else {}
    # An output must outlive the session that made it.
    del session, created.session
    problem = "".join(each.problem or (each.torn and f"it has the line {each.torn}") for each in take_profiles())
    answer = SerialAnswer(created.seconds, runs.judged_again(), trace)
    return dataclasses.replace(answer, nodes=nodes, profile_problem=problem, libraries=libraries)


def _in_fork(work: Callable[[], SerialAnswer]) -> SerialAnswer:
    """If the fork dies, so does this process, in the same way."""
    incoming, outgoing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            die_with_parent()
            with open(outgoing, "wb") as pipe:
                pickle.dump(_outcome_of(work), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(outgoing)
    with open(incoming, "rb") as pipe:
        reply = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise ForkDied(status)
    outcome = pickle.loads(reply)
    if isinstance(outcome, Exception):
        raise outcome
    return dataclasses.replace(cast(SerialAnswer, outcome), was_forked=True)


def _outcome_of(work: Callable[[], SerialAnswer]) -> SerialAnswer | Exception:
    try:
        return work()
    except Exception as error:
        return error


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
