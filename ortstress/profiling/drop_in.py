"""An InferenceSession whose profiler can be started and ended while it serves."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortstress.errors import CannotRun, suggest
from ortstress.profiling.config import ProfilingConfig
from ortstress.profiling.feeds import bound_feed
from ortstress.profiling.guards import GUARDS
from ortstress.profiling.held import HeldModel
from ortstress.profiling.session import CLOSED, DEFAULT_PREFIX, GuardedSession
from ortstress.profiling.twins import (
    InferenceSession,
    Twin,
    Twins,
    borrowed,
    hold_for,
    return_free_memory,
    run_with_any_binding,
)
from ortstress.profiling.windows import Session, await_callbacks

Providers = Sequence[Any] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


class ProfiledSession(GuardedSession, InferenceSession):  # type: ignore[misc]
    """Takes InferenceSession's arguments, and has its methods. Any thread may call any method at any time.

    `guard` is "drain" (every run is whole in a trace or absent), or one of the weaker designs
    "double_checked" and "none", which exist to be tested. `config` turns statistics on.
    """

    # A plain InferenceSession does the serving. The inherited methods find its attributes, which
    # have these names, through `__getattr__`.
    _serving_attributes: frozenset[str] = frozenset()

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        guard: str = "drain",
        config: ProfilingConfig | None = None,
        **kwargs: Any,
    ) -> None:
        if guard not in GUARDS:
            raise ValueError(f"unknown guard {guard!r}. {suggest(str(guard), GUARDS)}")
        self._guard_name = guard
        self._users_options = sess_options
        # A fallback would rebuild the session behind the guard's back, and lose its trace.
        self._keywords = {"enable_fallback": 0, **kwargs}
        # Held by whatever changes the window or the serving session. The weaker guards are meant to collide.
        self._changing: Any = threading.RLock() if guard == "drain" else contextlib.nullcontext()
        self._counting = threading.Lock()
        self._untraced_runs = 0
        # The trace of a window that `set_providers` ended, until someone asks for it.
        self._ended_trace = ""
        source = os.fspath(path_or_bytes)
        try:
            model = hold_for(source, sess_options)
        except OSError:
            InferenceSession(source, sess_options, providers, provider_options, **self._keywords)  # raises ORT's error
            raise
        self._serve(model, source, providers, provider_options, is_first=True)
        config = config or ProfilingConfig()
        if config.active:
            from ortstress.profiling.statistics import Statistics

            self._statistics = Statistics(config)

    def _serve(
        self,
        model: HeldModel,
        given: str | bytes | None,
        providers: Providers,
        options: ProviderOptions,
        is_first: bool,
    ) -> None:
        """Load a serving session, and switch to it once it is whole."""
        arguments = {"providers": providers, "provider_options": options, **self._keywords}
        users = self._users_options

        def load(prefix: str | None) -> Session:
            # ORT maps external data, so a file that was rewritten in place would change a loaded session.
            as_given = is_first and not model.has_copied_weights
            with (
                contextlib.nullcontext(given) if as_given else model.as_loaded() as source,
                borrowed(users, {} if prefix is None else {"profile_file_prefix": prefix}),
            ):
                session = InferenceSession(source, users, **arguments)
            if is_first and not model.is_unchanged:
                raise CannotRun(f"{model.name} changed while it was being loaded. Create the session again.")
            if not isinstance(model.source, bytes):
                session._model_path = given
            if not int(arguments["enable_fallback"]):
                session.disable_fallback()
            twins = Twins(session, model, arguments, users)
            if not is_first:
                twins.wants_sample, twins.sample = self._twins.wants_sample, self._twins.sample
            self._twins: Twins = twins
            self._serving_attributes = frozenset(vars(session))
            return session

        with borrowed(users, {}):
            prefix = users.profile_file_prefix if users is not None and users.enable_profiling else None
        self._assemble(load, prefix, self._guard_name)
        self._opener = self._twins

    def __getattr__(self, name: str) -> Any:
        if name not in self._serving_attributes:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._serving(), name)

    def _serving(self) -> Session:
        session = self._session
        if session is None:
            raise RuntimeError(CLOSED)
        return session

    def _keep_sample(self, feed: Mapping[str, Any]) -> None:
        session, twins = self._session, self._twins
        if session is not None and twins.wants_sample:
            twins.keep_sample(session, feed)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        outputs = GuardedSession.run(self, output_names, input_feed, run_options)
        if self._twins.wants_sample:
            self._keep_sample(input_feed)
        return outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[Any, Any, str], None],
        user_data: Any = None,
        run_options: Any = None,
    ) -> None:
        """The run counts as in flight until `callback` returns, so do not end profiling from it."""
        self._keep_sample(input_feed)
        super().run_async(output_names, input_feed, callback, user_data, run_options)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        outputs = self._call("run_with_ort_values", output_names, input_dict_ort_values, run_options)
        self._keep_sample(input_dict_ort_values)
        return outputs

    def run_with_ortvaluevector(
        self, run_options: Any, feed_names: Any, feeds: Any, fetch_names: Any, fetches: Any, fetch_devices: Any
    ) -> None:
        self._call("run_with_ortvaluevector", run_options, feed_names, feeds, fetch_names, fetches, fetch_devices)

    def io_binding(self) -> Any:
        session = self._serving()
        binding = session.io_binding()
        # A binding points into its session, and only recent releases keep that alive.
        binding._session = session._sess
        return binding

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        session, release = self._enter()
        try:
            if isinstance(session, Twin) and not session.takes(iobinding):
                session = self._serving()
                with self._counting:
                    self._untraced_runs += 1
            # It may have been made on a twin, or before `set_providers`.
            if self._twins.is_on_cpu and getattr(iobinding, "_session", session._sess) is not session._sess:
                run_with_any_binding(session, iobinding, run_options)
            else:
                session.run_with_iobinding(iobinding, run_options)
        finally:
            del session
            if release is not None:
                release()
        if self._twins.wants_sample:
            self._keep_sample(bound_feed(iobinding))

    def _call(self, method: str, *arguments: Any) -> Any:
        session, release = self._enter()
        try:
            return getattr(session, method)(*arguments)
        finally:
            del session
            if release is not None:
                release()

    @property
    def untraced_runs(self) -> int:
        """How many runs have passed a window by, because their binding ties them to the serving session."""
        return self._untraced_runs

    def get_profiling_start_time_ns(self) -> int:
        """The time from which the latest window's trace counts."""
        return self._twins.clock_ns or int(self._serving().get_profiling_start_time_ns())

    def start_profiling(self, file_prefix: str | os.PathLike[str] = DEFAULT_PREFIX) -> bool:
        """Open a window. If one is open already, warn, change nothing and return False."""
        with self._changing:
            return self._start(file_prefix)

    def end_profiling(self) -> str:
        """End the window and return the path of its trace, or "" if none is open."""
        with self._changing:
            return self._ended(super().end_profiling())

    def close(self) -> str:
        """End any window, as `end_profiling` does, and release the model."""
        with self._changing:
            path = super().close()
            self._twins.release()
            return self._ended(path)

    def _ended(self, path: str) -> str:
        earlier, self._ended_trace = self._ended_trace, ""
        if path or earlier:
            return_free_memory()
        return path or earlier

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Runs in flight finish on the old session. An open window ends, and `end_profiling` gives its trace."""
        with self._changing:
            old, guard = self._serving(), self._guard
            assert guard is not None
            self._serve(self._twins.model, old._model_path, providers, provider_options, is_first=False)
            self._ended_trace = self._counted(guard.end()) or self._ended_trace
            await_callbacks(old)

    def disable_fallback(self) -> None:
        self._keywords["enable_fallback"] = 0
        self._serving().disable_fallback()

    def enable_fallback(self) -> None:
        self._keywords["enable_fallback"] = 1
        self._serving().enable_fallback()
