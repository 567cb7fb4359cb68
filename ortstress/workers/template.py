"""A template: a worker that creates sessions and never runs them. Each trial runs in a fork of it.

So a trial pays for no session, and is the first to run anything in its process. ORT's pool threads are
held back in the template and started anew in each trial, under the scheduler. The user's code always runs here.
"""

import functools
import hashlib
import os
import signal
from pathlib import Path

from ortstress.model.channel import encode
from ortstress.model.history import History
from ortstress.model.journal import UNFORKABLE_STATUS
from ortstress.model.plan import Plan, SessionPlan
from ortstress.model.trial import Mode, Trial
from ortstress.profiling.windows import Session
from ortstress.scheduler.binding import open_core
from ortstress.targets.interface import RunningCode
from ortstress.workers.audit import run_audit
from ortstress.workers.context import PlanContext
from ortstress.workers.forks import PROCESS_GROUP, Answer, Forks, finished, thread_groups, threads_and_files
from ortstress.workers.leak import run_leak_trial
from ortstress.workers.one_core import stay_on_this_core
from ortstress.workers.threads import PlainThreads
from ortstress.workers.trial import run_trial

# Sessions that are kept beyond those of the present trial. A matrix mostly varies a few options of one model.
_SPARE_SESSIONS = 3


class Template:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._core = open_core()
        self._core.sched_hold_threads(PROCESS_GROUP)
        self._forks = Forks(folder)
        self._forks.hand_down(self)
        # By plan and twin: each session with the number of its held threads. Most recently used last.
        self._sessions: dict[str, tuple[Session, int]] = {}
        # In a hang only the trial's stacks are wanted.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    def run(self, context: PlanContext, trial: Trial) -> bytes:
        """The trial's history, encoded."""
        wanted = self._create_sessions(context, trial)
        if context.plan.code is not None:
            self._core.sched_hook_waits()  # or else each fork would

        self._context = context
        run_here = functools.partial(self._run_in_fork, context.plan, wanted, trial)
        if context.plan.code is not None and trial.uses_code:
            from ortstress.targets.host import host_for  # a third of a worker's start, so only where needed

            return encode(host_for(context, self._forks, can_prebuild=True).run(trial, run_here))

        def without_code(answer: Answer[bytes]) -> None:
            stay_on_this_core()
            self._core.sched_release_threads(True)
            answer(encode(run_here(None)))

        again = None if trial.audit else lambda: context.journal.reset(len(trial.threads))
        return self._forks.run(without_code, again=again)

    def _run_in_fork(
        self, plan: Plan, wanted: dict[tuple[str, bool], str], trial: Trial, code: RunningCode | None
    ) -> History:
        # In a keeper's process, the context may be that of an earlier plan.
        context = self._context
        context.plan = plan
        context.threads = PlainThreads(linger=code is not None and trial.mode is not Mode.LEAK)
        context.held_thread_groups = [PROCESS_GROUP]
        for place, key in wanted.items():
            context.ready_sessions[place], group = self._sessions[key]
            context.held_thread_groups.append(group)
        # Otherwise a session is left as it is: destroying it costs more than most trials.
        if any(step.action.changes_lifetime for step in trial.steps):
            for key in wanted.values():
                del self._sessions[key]
        run = run_audit if trial.audit else run_leak_trial if trial.mode is Mode.LEAK else run_trial
        return finished(run(context, trial, code))

    def _create_sessions(self, context: PlanContext, trial: Trial) -> dict[tuple[str, bool], str]:
        """Returns the keys of those that the trial can be given, by name and twin."""
        places = [(name, False) for name in trial.sessions] + [(name, True) for name in trial.twins]
        wanted = {}
        for name, is_twin in places:
            plan = context.plan.sessions[name]
            _ = context.references(plan).exact  # read here, once, and not in every fork
            key = repr((plan, is_twin))
            # A profiler opens its file with the session, and an audit needs sessions on its own heap.
            if plan.profiles_from_start or trial.audit or not plan.traits.can_fork or self._unfit_mark(plan).exists():
                continue
            self._sessions[key] = self._sessions.pop(key) if key in self._sessions else self._create(context, plan)
            wanted[name, is_twin] = key
        for oldest in list(self._sessions)[: -len(places) - _SPARE_SESSIONS]:
            del self._sessions[oldest]
        return wanted

    def _create(self, context: PlanContext, plan: SessionPlan) -> tuple[Session, int]:
        self._forks.forget_keeper()
        group = PROCESS_GROUP if context.plan.process.global_pool else next(thread_groups)
        self._core.sched_hold_threads(group)
        before = threads_and_files()
        session = context.driver.open(plan, None)
        if threads_and_files() != before:
            # A fork would lose that thread, or share that file. The next template lets each trial create its own.
            self._unfit_mark(plan).touch()
            os._exit(UNFORKABLE_STATUS)
        return session, group

    def _unfit_mark(self, plan: SessionPlan) -> Path:
        return self._folder / f"unfit-{hashlib.sha256(repr(plan).encode()).hexdigest()[:16]}"
