"""Turns a dead worker into a history, or into an error if ORT is not what killed it."""

import re
import signal
from collections.abc import Sequence

from ortstress.engine.exits import history_of_exit
from ortstress.engine.stacks import read_stacks
from ortstress.engine.worker import Ended, Worker
from ortstress.errors import CannotRun
from ortstress.model.history import Death, History
from ortstress.model.journal import DEADLOCK_STATUS, PHASES
from ortstress.model.sites import Site, describe_site
from ortstress.model.trial import Trial

FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_DEADLOCK = re.compile(r"^ortstress-deadlock (\d+) (\w+) (\d+) (\d+)\n", re.MULTILINE)
_AWAITED = {
    "gil": "the GIL, which {} holds",
    "mutex": "a mutex, which {} holds",
    "lock": "a lock, which {} holds",
    "join": "{} to end",
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class KilledFromOutside(CannotRun):
    def __init__(self, how: str) -> None:
        super().__init__(
            f"a worker was killed from outside ({how}), perhaps for lack of memory. That is no finding against ORT."
        )


def examine(worker: Worker, trial: Trial, ended: Ended) -> History:
    if exited := history_of_exit(worker, trial, ended):
        return exited
    stderr = without_colour(worker.take_stderr())
    progress = [(count // 2, bool(count % 2)) for count in worker.journal.progress[: len(trial.threads)]]
    phase = PHASES[worker.journal.phase]
    if ended.hung or ended.status == DEADLOCK_STATUS:
        death = Death("hang", "", phase, progress, describe_deadlock(trial, stderr, worker.build.modules))
        death.waits_outside = ended.hung and bool(worker.journal.waits_outside[0])
        death.deadlocked = sorted({int(holder) for _, _, holder, _ in _DEADLOCK.findall(stderr)})
    elif -ended.status in FAULTS:
        death = Death("crash", signal.Signals(-ended.status).name, phase, progress)
    elif ended.status < 0:
        raise KilledFromOutside(signal.strsignal(-ended.status) or f"signal {-ended.status}")
    else:
        raise CannotRun(f"a worker exited with status {ended.status}, outside any ORT fault:\n{stderr[-2000:]}")
    native_ids = worker.journal.native_ids[: len(trial.threads)]
    death.stacks = read_stacks(stderr, {tid: index for index, tid in enumerate(native_ids)})
    return History(death=death, stderr=_with_thread_names(worker, trial, _DEADLOCK.sub("", stderr)))


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def describe_deadlock(trial: Trial, stderr: str, modules: Sequence[str]) -> str:
    return "; ".join(
        f"{trial.thread_name(int(waiter))} waits at {describe_site(Site(int(site)), modules)} for "
        + _AWAITED[awaited].format(trial.thread_name(int(holder)))
        for waiter, awaited, holder, site in _DEADLOCK.findall(stderr)
    )


def _with_thread_names(worker: Worker, trial: Trial, stderr: str) -> str:
    for index, thread in enumerate(trial.threads):
        native, python = f"thread {worker.journal.native_ids[index]}", f"0x{worker.journal.python_ids[index]:016x}"
        for label in (f"{native}:", f"{native} (crashed):"):
            stderr = stderr.replace(label, f"{label[:-1]} [{thread.name}]:")
        stderr = stderr.replace(python, f"{python} [{thread.name}]")
    return stderr
