"""The live sessions of one trial."""

import itertools
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

from ortstress.model import history
from ortstress.model.history import TEARDOWN, Call
from ortstress.model.plan import SessionPlan
from ortstress.model.steps import CLOSE
from ortstress.model.tensors import fresh_copy
from ortstress.model.trial import Trial
from ortstress.profiling.guards import Primitives
from ortstress.profiling.session import GuardedSession
from ortstress.profiling.windows import Session, Window
from ortstress.workers.context import PlanContext
from ortstress.workers.drivers.base import is_from_ort, one_line
from ortstress.workers.graphs.lane import GraphSession
from ortstress.workers.observer import ObservedWindow, current
from ortstress.workers.providers import load_provider


@dataclass
class Instance:
    """One creation of a session. It is destroyed with the last reference to this object."""

    number: int
    plan: SessionPlan
    profiled: GuardedSession
    # The ORT session behind the guard.
    bare: "weakref.ref[Session]"
    graph: GraphSession | None = None
    shared_binding: tuple[Session, Any] | None = None
    # The options of the runs in flight, for `terminate`.
    in_flight: dict[int, tuple[Call, Any]] = field(default_factory=dict)


class Sessions:
    def __init__(self, context: PlanContext, trial: Trial, sync: Primitives) -> None:
        self._context = context
        self._sync = sync
        self._instance_numbers = itertools.count()
        self._window_numbers = itertools.count()
        steps = trial.steps
        self._starts = [step.session for step in steps if step.action.opens_window]
        self._may_start = trial.load is not None
        # In an audit, a window's twin outlives it. Destroying one writes all over memory that nobody can reach.
        self._spared: list[Session] | None = [] if trial.audit else None
        self.windows: list[history.Window] = []
        self.live: dict[str, Instance] = {}
        # Here, or else the steps that create sessions would race to do it.
        for plan in context.plan.sessions.values():
            load_provider(plan.traits, plan.plugin_home)
        self._twins = {name: self._open(name, is_twin=True) for name in trial.twins}
        churned = {step.session for step in steps if step.action.changes_lifetime}
        for name in trial.sessions:
            self.create(name, reuse=trial.reuse_sessions and not trial.is_forked and name not in churned)

    def get(self, name: str, twin: bool = False) -> Instance:
        """As in a server's cache, a dropped session is loaded again by the next step that needs it."""
        if twin:
            return self._twins[name]
        return self.live.get(name) or self.create(name)

    def create(self, name: str, reuse: bool = False) -> Instance:
        instance = self.live[name] = self._open(name, reuse)
        return instance

    def _open(self, name: str, reuse: bool = False, is_twin: bool = False) -> Instance:
        context, plan = self._context, self._context.plan.sessions[name]
        number, window_numbers, opened = (
            next(self._instance_numbers),
            self._window_numbers,
            self.windows.append,
        )
        graph = GraphSession(context, plan, self._starts.count(name)) if plan.graph else None
        made: list[weakref.ref[Session]] = []
        spared = self._spared

        def opener(prefix: str | None) -> Session:
            if graph is not None:
                session = graph.open(prefix)
            elif prefix is None and (name, is_twin) in context.ready_sessions:
                session = context.ready_sessions.pop((name, is_twin))
            elif reuse and plan.is_expensive and prefix is None:
                session = context.kept_session(plan)
            else:
                session = context.driver.open(plan, prefix)
            if not made:
                made.append(weakref.ref(session))
            elif spared is not None:
                spared.append(session)
            return session

        def observe(window: Window) -> Window:
            return ObservedWindow(window, history.Window(next(window_numbers), number, name), opened)

        prefix = context.trace_prefix(plan.options.get("profile_file_prefix")) if plan.profiles_from_start else None
        profiled = GuardedSession._around(opener, prefix, plan.guard, self._sync, observe)
        instance = Instance(number, plan, profiled, made[0], graph)
        if (self._may_start or name in self._starts) and prefix is None:
            self._prime_pool(instance)
        return instance

    def _prime_pool(self, instance: Instance) -> None:
        """A pool's first profiled run breaks the unprofiled runs in flight, so let it happen alone."""
        session = instance.bare()
        if session is not None and getattr(session, "profiles_runs", False):
            run = session.profiling_run(self._context.trace_prefix(), lambda part, *when: part.unlink())
            run.run(None, fresh_copy(self._context.references(instance.plan).feeds[0]))

    def close(self) -> list[Call]:
        calls = []
        places = [(home, name) for home in (self.live, self._twins) for name in home]
        for step, (home, name) in enumerate(places):
            instance = home.pop(name)
            call = current.call = Call(TEARDOWN, step, CLOSE, name, instance=instance.number)
            call.begin = time.monotonic_ns()
            try:
                call.trace = instance.profiled.close()
            except Exception as error:
                if not is_from_ort(error):
                    raise
                call.error = one_line(error)
            call.end = time.monotonic_ns()
            calls.append(call)
        current.call = None
        return calls
