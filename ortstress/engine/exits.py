"""The history of a trial whose `exit` step ended the worker with no crash."""

import signal

from ortstress.engine.worker import Ended, Worker
from ortstress.model.code import CodeRecord, Failure
from ortstress.model.history import Call, History
from ortstress.model.trial import Trial
from ortstress.profiling.trace import read_trace


def history_of_exit(worker: Worker, trial: Trial, ended: Ended) -> History | None:
    """None if the worker ended in any other way."""
    progress = worker.journal.progress[: len(trial.threads)].tolist()
    in_flight = [
        (index, count // 2, thread.steps[count // 2])
        for index, (thread, count) in enumerate(zip(trial.threads, progress, strict=True))
        if count % 2 and count // 2 < len(thread.steps)
    ]
    exits = [(index, number) for index, number, step in in_flight if step.action.exits]
    if ended.hung or ended.status not in (0, -signal.SIGTERM) or not exits:
        return None
    # The times went with the worker. All that is known is that these calls were in flight together.
    calls = [
        Call(index, number, step.kind, step.session, step.input, begin=1, end=2)
        for index, number, step in in_flight
        if not step.action.profiles and not step.action.writes_own_trace
    ]
    record = CodeRecord()
    unfinished = [path for path in worker.traces.iterdir() if read_trace(str(path)).problem]
    if unfinished:
        how = "by SIGTERM" if ended.status else "normally"
        state = "cut short" if unfinished[0].stat().st_size else "empty"
        message = f"the process ended {how} with a profile open, and its trace file was left {state}"
        record.failures.append(Failure("trace_lost", "exit", message, *exits[0]))
    return History(calls=calls, code=record)
