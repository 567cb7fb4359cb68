"""Serial runs that say what is right: outputs from a fresh session per input, and whole traces."""

import dataclasses
import time
from collections.abc import Callable
from typing import TypeVar

from ortstress.data.plan import SERIAL_OPTIONS, Baseline, SessionPlan
from ortstress.data.tensors import fresh_copy
from ortstress.errors import BadInput
from ortstress.profiling.windows import Session
from ortstress.worker.context import PlanContext
from ortstress.worker.drivers.base import is_from_ort, one_line
from ortstress.worker.graphs.lane import trace_of_replays
from ortstress.worker.reference import References

T = TypeVar("T")


def measure_baseline(context: PlanContext, plan: SessionPlan, profiled: bool) -> Baseline:
    serial = dataclasses.replace(plan, options=plan.options | SERIAL_OPTIONS)
    references = References(plan)
    run_seconds = creation_seconds = 0.0
    repeats = []
    for number, feed in enumerate(references.feeds):
        began = time.monotonic()
        session = _open(context, serial, None)
        loaded = time.monotonic()
        try:
            references.save(number, session.run(None, fresh_copy(feed)))
            again = time.monotonic()
            repeats.append(session.run(None, fresh_copy(feed)))
        except Exception as error:
            if not _is_refusal(error):
                raise
            given = ", ".join(f"'{name}' {array.dtype}{list(array.shape)}" for name, array in feed.items())
            raise BadInput(f"inputs: the model fails even serially on {given}.\n  {one_line(error)}") from error
        run_seconds = max(run_seconds, time.monotonic() - again)
        creation_seconds = max(creation_seconds, loaded - began)
        del session
        context.journal.enter(context.journal.phase)
    unsteady = {name for n, outputs in enumerate(repeats) for name in references.differences(n, outputs)}
    return Baseline(
        run_seconds,
        creation_seconds,
        tuple(sorted(unsteady)),
        tuple(_trace_of_runs(context, serial, references) for _ in range(2 if profiled else 0)),
        _explained(lambda: trace_of_replays(context, plan)) if plan.graph and plan.graph.capture else "",
    )


def _trace_of_runs(context: PlanContext, plan: SessionPlan, references: References) -> str:
    session = _open(context, plan, context.trace_prefix())
    for feed in references.feeds:
        session.run(None, fresh_copy(feed))
    return str(session.end_profiling())


def _open(context: PlanContext, plan: SessionPlan, prefix: str | None) -> Session:
    return _explained(lambda: context.driver.open(plan, prefix))


def _explained(load: Callable[[], T]) -> T:
    try:
        return load()
    except Exception as error:
        if not _is_refusal(error):
            raise
        raise BadInput(f"model: ORT refuses it, with these options.\n  {one_line(error)}") from error


def _is_refusal(error: Exception) -> bool:
    """Running short of memory says nothing about the model or its inputs."""
    return (is_from_ort(error) or isinstance(error, ValueError)) and not isinstance(error, MemoryError)
