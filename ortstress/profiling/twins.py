"""Makes profiled copies of a library user's InferenceSession. Importing this imports ORT."""

import contextlib
import ctypes
import glob
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ortstress.errors import CannotRun
from ortstress.model.outline.side_files import FOLDER_KEYS
from ortstress.model.providers import provider_of
from ortstress.profiling.answers import DependsOnPast, are_close, are_equal
from ortstress.profiling.feeds import Feed, copy_feed
from ortstress.profiling.held import HeldModel, hold
from ortstress.profiling.qnn import LEVEL_KEY, PATH_KEY, read_profile, remove_profile
from ortstress.profiling.warm_up import remove_warm_up
from ortstress.profiling.windows import Session

try:
    # Not `onnxruntime.InferenceSession`, to which a program may have assigned ProfiledSession.
    from onnxruntime.capi._pybind_state import RunOptions
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as InferenceSession
except ModuleNotFoundError:

    class InferenceSession:  # type: ignore[no-redef]
        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            raise CannotRun("ProfiledSession needs ONNX Runtime: pip install onnxruntime")


# The first run of a session fills its arena and caches, and the second lays out its memory pattern.
WARM_UP_RUNS = 2
# Beside a run this long, laying out the pattern is nothing, and a second run would only delay the window.
_LONG_RUN_NS = 250_000_000
# A ProfiledSession keeps one request for as long as it lives, to warm twins up with.
_MAX_SAMPLE_BYTES = 64 << 20
_DEFAULT_LEVEL, _WARNING, _ERROR, _FATAL = -1, 2, 3, 4
# The CPU wheel has both, and many programs ask for every provider that there is.
ON_CPU = frozenset({"CPUExecutionProvider", "AzureExecutionProvider"})
COMPILE_KEY = "ep.context_enable"
SETTINGS = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "execution_mode",
    "execution_order",
    "graph_optimization_level",
    "inter_op_num_threads",
    "intra_op_num_threads",
    "log_severity_level",
    "log_verbosity_level",
    "logid",
    "use_deterministic_compute",
)
# Guards every SessionOptions that has settings of ours in it.
_borrowing = threading.RLock()


@contextlib.contextmanager
def borrowed(options: Any, settings: Mapping[str, Any]) -> Iterator[None]:
    """Lends a user's `options` these settings. With none, it still keeps other borrowers away."""
    if options is None:
        yield
        return
    with _borrowing:
        before = {name: getattr(options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(options, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(options, name, value)


def _config_entry(options: Any, key: str) -> str:
    if options is not None:
        with contextlib.suppress(RuntimeError):  # how ORT says that a key is not set
            return str(options.get_session_config_entry(key))
    return ""


def hold_for(source: str | bytes, options: Any) -> HeldModel:
    return hold(source, {key: _config_entry(options, key) for key in FOLDER_KEYS})


def return_free_memory() -> None:
    """glibc keeps what a twin freed, unless it is asked."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def run_with_any_binding(session: Session, binding: Any, run_options: Any) -> None:
    """On the CPU a binding is only names and values. On a device it may belong to a stream or a captured graph."""
    session._sess.run_with_iobinding(binding._iobinding, run_options)


class Twin(InferenceSession):  # type: ignore[misc]
    # Of those that are still in its trace.
    warm_up_runs = 0
    # How long the last of them took.
    warm_run_ns = 0
    # The file to which its provider writes a profile of its own, or "".
    provider_profile = ""
    # How many graphs its provider executed in each run of the warm-up, or 0 if that varied.
    provider_graphs = 0

    # Always off. Older releases take no argument that stops the constructor from retrying on the CPU.
    _enable_fallback = property(lambda self: False, lambda self, value: None)

    def _validate_ortvalue_ownership(self, values: Any) -> None:
        """Values that the serving session made are as good as the twin's own."""

    @property
    def is_on_cpu(self) -> bool:
        return ON_CPU.issuperset(self.get_providers())

    def warm_up(self, feed: Feed) -> bool:
        """Whether each run gave the very same answer. Raises DependsOnPast if they differ by more than rounding."""
        quiet, answers = RunOptions(), []
        quiet.log_severity_level = _FATAL
        for _ in range(WARM_UP_RUNS):
            began = time.monotonic_ns()
            answers.append(self.run(None, feed, quiet))
            self.warm_run_ns = time.monotonic_ns() - began
            self.warm_up_runs += 1
            if self.warm_run_ns > _LONG_RUN_NS:
                break
        if self.provider_profile:
            graphs, rest = divmod(read_profile(self.provider_profile).executions, len(answers))
            self.provider_graphs = 0 if rest else graphs
            remove_profile(self.provider_profile)
        if are_equal(answers[0], answers[-1]):
            return True
        if not are_close(answers[0], answers[-1]):
            raise DependsOnPast("its profiled copy gave one request two different answers")
        return False

    def takes(self, binding: Any) -> bool:
        return self.is_on_cpu or getattr(binding, "_session", None) is self._sess

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if self.is_on_cpu:
            run_with_any_binding(self, iobinding, run_options)
        else:
            super().run_with_iobinding(iobinding, run_options)

    def end_profiling(self, keep_warm_up: bool = False) -> str:
        path: str = super().end_profiling()
        runs, self.warm_up_runs = self.warm_up_runs, 0
        if path and runs and not keep_warm_up:
            with contextlib.suppress(OSError):  # on a full disk, the trace as ORT wrote it is better than none
                remove_warm_up(path, runs, has_device=not self.is_on_cpu)
        return path

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.end_profiling(keep_warm_up=True))

    def __del__(self) -> None:
        # ORT would write the trace now anyway, with the warm-up in it.
        if self.warm_up_runs:
            with contextlib.suppress(Exception):  # the interpreter may be half gone
                self.end_profiling()


class Twins:
    """An opener of twins for one session. It holds no reference to that session."""

    def __init__(
        self,
        session: Session,
        model: HeldModel,
        arguments: Mapping[str, Any],
        lender: Any = None,
        repeat: Sequence[tuple[str, Sequence[Any]]] = (),
    ) -> None:
        """Twins get ORT's copy of the session's options, which lacks custom operators and added providers.

        So give the calls that added those, to `repeat` on the copy; or else the original, as `lender`.
        """
        self.model = model
        self._options = session._sess.session_options
        self.profiles_itself: bool = self._options.enable_profiling
        self.providers: Sequence[str] = list(session.get_providers())
        # Why no twin may be made, or "".
        self.why_harmful = ""
        if model.drawing_operator:
            self.why_harmful = str(DependsOnPast(f"its {model.drawing_operator} node draws random numbers"))
        elif _config_entry(self._options, COMPILE_KEY) == "1":
            self.why_harmful = f"it has {COMPILE_KEY} set, and a profiled copy would write the compiled model again"
        self.wants_sample = not self.why_harmful
        self.sample: Feed | None = None
        # When the latest twin began to record.
        self.clock_ns = 0
        self.arguments = arguments
        self._lender = lender
        self._to_repeat = list(repeat)

    @property
    def is_on_cpu(self) -> bool:
        return ON_CPU.issuperset(self.providers)

    def keep_sample(self, session: Session, feed: Mapping[str, Any]) -> None:
        self.wants_sample = False
        self.sample = copy_feed(session, feed, _MAX_SAMPLE_BYTES)

    def release(self) -> None:
        """No more twins will be made."""
        self.wants_sample, self.sample = False, None
        vars(self).pop("model", None)

    @property
    def profiling_provider(self) -> str:
        """The provider that can write a profile of its own, or ""."""
        return next((name for name in self.providers if provider_of(name).has_own_profile), "")

    def __call__(self, prefix: str | None, level: str = "") -> Twin:
        """`prefix` must be one that no other session has used. `level` is for the provider's own profile."""
        self._refuse_if_harmful()
        twin, sample = self._load(prefix, level), self.sample
        if sample is not None:
            try:
                twin.warm_up(sample)
            except Exception as error:  # or else a request that `run` cannot repeat, as one with a bfloat16 output
                twin.discard()
                self.sample = None
                self.why_harmful = str(error) if isinstance(error, DependsOnPast) else ""
                self._refuse_if_harmful()
                twin = self._load(prefix, level)
        self.clock_ns = twin.get_profiling_start_time_ns()
        return twin

    def _refuse_if_harmful(self) -> None:
        if self.why_harmful:
            advice = "To profile it, set enable_profiling in its options"
            raise CannotRun(f"the session of {self.model.name} cannot take a window: {self.why_harmful}. {advice}.")

    def _load(self, prefix: str | None, level: str) -> Twin:
        settings = {name: getattr(self._options, name) for name in SETTINGS}
        # The program has had the optimised model written, and the model's warnings printed, once already.
        settings |= {"enable_profiling": True, "profile_file_prefix": prefix, "optimized_model_filepath": ""}
        if settings["log_severity_level"] in (_DEFAULT_LEVEL, _WARNING):
            settings["log_severity_level"] = _ERROR
        for name, value in settings.items():
            setattr(self._options, name, value)
        while self._to_repeat:
            method, arguments = self._to_repeat[0]
            getattr(self._options, method)(*arguments)
            del self._to_repeat[0]
        if level and self.profiling_provider:
            return self._load_profiling_provider({LEVEL_KEY: level, PATH_KEY: f"{prefix}.csv"})
        with self.model.as_loaded() as source:
            try:
                return self._load_with(source, self._options, self.arguments)
            except Exception:  # perhaps for want of what the copy lacks
                if self._lender is None:
                    raise
            with borrowed(self._lender, settings):
                return self._load_with(source, self._lender, self.arguments)

    def _load_profiling_provider(self, wanted: Mapping[str, str]) -> Twin:
        """A plugin reads its options from the session's config, and a provider that is built in from the arguments."""
        name, arguments = self.profiling_provider, dict(self.arguments)
        for key, value in wanted.items():
            self._options.add_session_config_entry(f"ep.{name.lower()}.{key}", value)
        if asked := arguments.get("providers"):
            options = arguments.get("provider_options") or [{}] * len(asked)
            pairs = [
                each if isinstance(each, tuple) else (each, given) for each, given in zip(asked, options, strict=True)
            ]
            arguments["providers"] = [(each, {**given, **wanted} if each == name else given) for each, given in pairs]
            arguments["provider_options"] = None
        with self.model.as_loaded() as source:
            twin = self._load_with(source, self._options, arguments)
        twin.provider_profile = wanted[PATH_KEY]
        return twin

    def _load_with(self, source: str | bytes, options: Any, arguments: Mapping[str, Any]) -> Twin:
        try:
            twin = Twin(source, options, **arguments)
        except Exception:
            # ORT has created the trace's file by now.
            for path in glob.glob(f"{glob.escape(options.profile_file_prefix)}_*.json"):
                os.unlink(path)
            raise
        if list(twin.get_providers()) != self.providers:
            twin.discard()
            raise CannotRun(f"a copy of the session got the providers {twin.get_providers()}, not {self.providers}.")
        return twin
