"""What a worker keeps about one plan from trial to trial."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ortstress.model.journal import Journal
from ortstress.model.plan import Build, Plan, SessionPlan
from ortstress.model.tensors import fresh_copy
from ortstress.profiling.windows import Session, unique_prefix
from ortstress.workers.drivers.base import Driver, is_from_ort
from ortstress.workers.reference import References
from ortstress.workers.threads import ActorThreads, PlainThreads

# Enough for a matrix over a few options, without holding a model for each variant.
_MAX_KEPT = 4
# Sessions that are expensive to create, most recently used last.
_kept: dict[str, Session] = {}


class PlanContext:
    def __init__(
        self, plan: Plan, driver: Driver, build: Build, journal: Journal, folder: Path, threads: ActorThreads
    ) -> None:
        self.threads: ActorThreads | PlainThreads = threads
        self.plan = plan
        self.driver = driver
        self.build = build
        self.journal = journal
        self.folder = folder
        self.traces = os.fspath(folder / "traces")
        self.warm = False
        # In a template's fork: the sessions that it created, by name and twin, and the threads that they await.
        self.ready_sessions: dict[tuple[str, bool], Session] = {}
        self.held_thread_groups: list[int] = []
        self._references: dict[str, References] = {}

    def references(self, plan: SessionPlan) -> References:
        if plan.folder not in self._references:
            self._references[plan.folder] = References(plan)
        return self._references[plan.folder]

    def trace_prefix(self, chosen: str | None = None) -> str:
        """A scenario's own prefix is only a name: traces always stay in the worker's folder."""
        if chosen is None:
            return unique_prefix(f"{self.traces}/trace")
        return f"{self.traces}/shared-{re.sub(r'[^A-Za-z0-9]', '-', chosen)[-100:]}"

    def warm_up(self, session: Session, feed: Mapping[str, Any], options: Any = None) -> None:
        """A run outside any step. If it fails, so will a step's, and that is the finding."""
        try:
            session.run(None, fresh_copy(feed), options)
        except Exception as error:
            if not is_from_ort(error):
                raise

    def kept_session(self, plan: SessionPlan) -> Session:
        """Has seen every input, so that trials on it do not depend on the trials before them."""
        key = repr(plan)
        session = _kept.pop(key, None)
        if session is None:
            session = self.driver.open(plan, None)
            for feed in 2 * self.references(plan).feeds:
                self.warm_up(session, feed)
        _kept[key] = session
        for oldest in list(_kept)[:-_MAX_KEPT]:
            del _kept[oldest]
        return session
