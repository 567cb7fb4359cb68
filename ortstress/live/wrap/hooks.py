"""Changes ORT's Python classes in place, so that every name for them, and every subclass, is reached.

This is imported as ORT's own import ends, perhaps from within one of ortstress's. So the rest of
ortstress is imported only when the first session is made.
"""

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from onnxruntime.capi._pybind_state import SessionOptions
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

if TYPE_CHECKING:
    from ortstress.live.wrap.watched import OptionCall

# Each way to run, with the position of its feed among its arguments, and the feed's name.
_RUN_METHODS = {
    "run_async": (1, "input_feed"),
    "run_with_iobinding": (0, "iobinding"),
    "run_with_ort_values": (1, "input_dict_ort_values"),
    "run_with_ortvaluevector": (2, "feeds"),
}
# What these add to a SessionOptions cannot be read back from it.
_NOTED_METHODS = (
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
    "add_initializer",
    "add_provider",
    "add_provider_for_devices",
    "add_session_config_entry",
    "register_custom_ops_library",
)
_noted: "weakref.WeakKeyDictionary[Any, list[OptionCall]]" = weakref.WeakKeyDictionary()


def install() -> None:
    if hasattr(InferenceSession, "_ortstress"):
        return
    # A session's Watched, if it has one.
    InferenceSession._ortstress = None
    InferenceSession._create_inference_session = _watching(InferenceSession._create_inference_session)
    InferenceSession.run = _tapping_run(InferenceSession.run)
    for name, (position, keyword) in _RUN_METHODS.items():
        if hasattr(InferenceSession, name):
            setattr(InferenceSession, name, _tapping(getattr(InferenceSession, name), position, keyword))
    for name in _NOTED_METHODS:
        if hasattr(SessionOptions, name):
            setattr(SessionOptions, name, _noting(getattr(SessionOptions, name), name))


def adopt_earlier_sessions() -> None:
    from ortstress.live.wrap.program import this_program

    program = this_program()
    for candidate in gc.get_objects():
        if issubclass(type(candidate), InferenceSession):
            program.adopt(candidate)


def _noting(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(self, *arguments, **keywords)
        # Weights are not kept alive for our sake.
        kept = () if "initializer" in name else (*arguments, *keywords.values())
        _noted.setdefault(self, []).append((name, kept))
        return result

    return method


def _watching(original: Callable[..., None]) -> Callable[..., None]:
    """ORT loads a model here: in the constructor, in `set_providers`, and when it falls back."""

    @functools.wraps(original)
    def create(self: Any, *arguments: Any, **keywords: Any) -> None:
        watch = None
        with contextlib.suppress(Exception):
            from ortstress.live.wrap.program import this_program

            options = self._sess_options
            watch = this_program().before_load(self, [] if options is None else list(_noted.get(options, ())))
        original(self, *arguments, **keywords)
        if watch is not None:
            with contextlib.suppress(Exception):
                watch(*arguments, **keywords)

    return create


def _tapping_run(original: Callable[..., Any]) -> Callable[..., Any]:
    """The hot path, so its arguments are spelled out."""

    @functools.wraps(original)
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        watched = self._ortstress
        if watched is None or not (watched.wants_sample or watched.audience):
            return original(self, output_names, input_feed, run_options)
        return watched.serve(self, original, input_feed, (output_names, input_feed, run_options), {})

    return run


def _tapping(original: Callable[..., Any], position: int, keyword: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        watched = self._ortstress
        if watched is None or not (watched.wants_sample or watched.audience):
            return original(self, *arguments, **keywords)
        feed = arguments[position] if position < len(arguments) else keywords.get(keyword)
        serve = watched.serve_async if original.__name__ == "run_async" else watched.serve
        return serve(self, original, feed, arguments, keywords)

    return method
