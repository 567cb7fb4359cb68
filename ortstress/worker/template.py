"""A template: a worker that creates sessions and never runs them. Each trial runs in a fork of it.

So a trial pays for no session, and is the first to run anything in its process. ORT's pool threads are
held back in the template and started anew in each trial, under the scheduler.
"""

import hashlib
import itertools
import os
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

from ortstress.data.channel import Channel, encode
from ortstress.data.history import History
from ortstress.data.journal import SPOILT_STATUS
from ortstress.data.plan import SessionPlan
from ortstress.data.trial import Trial
from ortstress.profiling.windows import Session
from ortstress.scheduler.binding import open_core
from ortstress.worker.audit import run_audit
from ortstress.worker.context import PlanContext
from ortstress.worker.dying import die_as, die_with_parent
from ortstress.worker.one_core import stay_on_this_core
from ortstress.worker.refusals import answer, raise_refusal
from ortstress.worker.threads import PlainThreads
from ortstress.worker.trial import run_trial

# Sessions that are kept beyond those of the present trial. A matrix mostly varies a few options of one model.
_SPARE_SESSIONS = 3
# The threads of the whole process, such as a global pool's.
_PROCESS_GROUP = 0


class Template:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._core = open_core()
        self._core.sched_hold_threads(_PROCESS_GROUP)
        self._groups = itertools.count(_PROCESS_GROUP + 1)
        # By plan and twin: each session with the number of its held threads. Most recently used last.
        self._sessions: dict[str, tuple[Session, int]] = {}
        self._exiting_child = 0
        # In a hang only the trial's stacks are wanted.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    async def run(self, context: PlanContext, trial: Trial) -> bytes:
        """The trial's history, encoded. If its process dies, so does this one, in the same way."""
        wanted = self._create_sessions(context, trial)

        async def in_child() -> History:
            context.threads = PlainThreads()
            self._core.sched_adopt_threads()
            context.held_thread_groups = [_PROCESS_GROUP]
            for place, key in wanted.items():
                context.ready_sessions[place], group = self._sessions[key]
                context.held_thread_groups.append(group)
            # Otherwise a session is left as it is: destroying it costs more than most trials.
            if any(step.action.changes_lifetime for step in trial.steps):
                for key in wanted.values():
                    del self._sessions[key]
            return await (run_audit if trial.audit else run_trial)(context, trial)

        while True:
            marks = self._core.sched_plant_marks()
            line = await self._fork(in_child)
            # A trial that came upon an unknown spin spent a chance time in it. The next one will not.
            if self._core.sched_plant_marks() == marks or trial.audit:
                return line
            context.journal.reset(len(trial.threads))

    def _create_sessions(self, context: PlanContext, trial: Trial) -> dict[tuple[str, bool], str]:
        """Returns the keys of those that the trial can be given, by name and twin."""
        places = [(name, False) for name in trial.sessions] + [(name, True) for name in trial.twins]
        wanted = {}
        for name, is_twin in places:
            plan = context.plan.sessions[name]
            _ = context.references(plan).exact  # read here, once, and not in every fork
            key = repr((plan, is_twin))
            # A profiler opens its file with the session, and an audit needs sessions on its own heap.
            if plan.profiles_from_start or trial.audit or self._unfit_mark(plan).exists():
                continue
            self._sessions[key] = self._sessions.pop(key) if key in self._sessions else self._create(context, plan)
            wanted[name, is_twin] = key
        for oldest in list(self._sessions)[: -len(places) - _SPARE_SESSIONS]:
            del self._sessions[oldest]
        return wanted

    def _create(self, context: PlanContext, plan: SessionPlan) -> tuple[Session, int]:
        group = _PROCESS_GROUP if context.plan.process.global_pool else next(self._groups)
        self._core.sched_hold_threads(group)
        before = _threads_and_files()
        session = context.driver.open(plan, None)
        if _threads_and_files() != before:
            # A fork would lose that thread, or share that file. The next template lets each trial create its own.
            self._unfit_mark(plan).touch()
            os._exit(SPOILT_STATUS)
        return session, group

    def _unfit_mark(self, plan: SessionPlan) -> Path:
        return self._folder / f"unfit-{hashlib.sha256(repr(plan).encode()).hexdigest()[:16]}"

    async def _fork(self, work: Callable[[], Awaitable[History]]) -> bytes:
        incoming, outgoing = os.pipe()
        child = os.fork()
        if child == 0:
            await _be_child(Channel(incoming, outgoing), work)
        os.close(outgoing)
        try:
            # The last trial's process has had this long to free its memory.
            if self._exiting_child:
                os.waitpid(self._exiting_child, 0)
            self._exiting_child = child
            tag, body = Channel(incoming, -1).receive() or ("", b"")
        except EOFError:
            die_as(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        finally:
            os.close(incoming)
        raise_refusal(tag, body)
        return body


async def _be_child(channel: Channel, work: Callable[[], Awaitable[History]]) -> NoReturn:
    async def encoded() -> bytes:
        return encode(await work())

    try:
        die_with_parent()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
        stay_on_this_core()
        os._exit(0 if await answer(channel, encoded()) else 1)
    finally:
        os._exit(1)


def _threads_and_files() -> tuple[int, int]:
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))
