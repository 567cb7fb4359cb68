"""Gives each session whose provider profiles itself a file of its own, and counts the runs that belong in it."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ortstress.model.history import ProviderProfile
from ortstress.model.plan import SessionPlan
from ortstress.model.providers import CPU
from ortstress.profiling.qnn import PATH_KEY, read_profile, remove_profile
from ortstress.profiling.windows import unique_prefix

_CONTROL_FLOW = {"If", "Loop", "Scan"}


class _Profiles:
    # Set once in a worker.
    folder = Path()

    def __init__(self) -> None:
        self.open: set[OpenProfile] = set()
        # By session name, over all its creations, so that a long trial does not grow.
        self.judged: dict[str, ProviderProfile] = {}


_profiles = _Profiles()


def keep_profiles_in(folder: Path) -> None:
    _profiles.folder = folder


def take_profiles() -> list[ProviderProfile]:
    """What was recorded since the last call. No run may be under way."""
    for profile in list(_profiles.open):
        profile.judge()
    judged, _profiles.judged = _profiles.judged, {}
    return list(judged.values())


class OpenProfile:
    def __init__(self, plan: SessionPlan) -> None:
        self._name = plan.name
        self._path = f"{unique_prefix(os.path.join(_profiles.folder, 'provider'))}.csv"
        self.options = {PATH_KEY: self._path}
        # Never held during a run, which would keep runs apart.
        self._counting = threading.Lock()
        self._begun = self._succeeded = self._graphs = 0

    def follow(self, session: Any) -> None:
        """`session` is of a class from `counting_runs`."""
        session.own_profile, self._graphs = self, _graphs_of(session)
        _profiles.open.add(self)
        weakref.finalize(session, self._close).atexit = False

    def count(self, begun: int = 0, succeeded: int = 0) -> None:
        with self._counting:
            self._begun += begun
            self._succeeded += succeeded

    def judge(self) -> None:
        """A session that lives on starts its profile anew."""
        found, least, most = read_profile(self._path), self._succeeded, self._begun
        remove_profile(self._path)
        self._begun = self._succeeded = 0
        judged = _profiles.judged.setdefault(self._name, ProviderProfile(self._name))
        judged.runs += least
        judged.torn = judged.torn or found.torn
        judged.is_counted &= bool(self._graphs)
        if self._graphs:
            judged.problem = judged.problem or found.problem_with(least, most, self._graphs)

    def _close(self) -> None:
        _profiles.open.discard(self)
        self.judge()


def _graphs_of(session: Any) -> int:
    """How many each run executes on the provider, or 0 if that is not known."""
    with contextlib.suppress(Exception):  # an old ORT, or a scenario that has turned the record off
        parts = session.get_provider_graph_assignment_info()
        if _CONTROL_FLOW.isdisjoint(node.op_type for part in parts for node in part.get_nodes()):
            return sum(part.ep_name != CPU for part in parts)
    return 0


@functools.cache
def counting_runs(base: Any) -> Any:
    class CountingSession(base):  # type: ignore[misc]
        own_profile: OpenProfile

        @contextlib.contextmanager
        def _counted(self) -> Iterator[None]:
            self.own_profile.count(begun=1)
            yield
            self.own_profile.count(succeeded=1)

        def run(self, *arguments: Any) -> Any:
            with self._counted():
                return super().run(*arguments)

        def run_with_iobinding(self, *arguments: Any) -> None:
            with self._counted():
                super().run_with_iobinding(*arguments)

        def run_async(self, names: Any, feed: Any, callback: Any, *arguments: Any) -> None:
            profile = self.own_profile

            def finished(outputs: Any, data: Any, error: str) -> None:
                profile.count(succeeded=not error)
                callback(outputs, data, error)

            profile.count(begun=1)
            super().run_async(names, feed, finished, *arguments)

    return CountingSession
