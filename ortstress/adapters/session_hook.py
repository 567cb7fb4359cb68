"""The one hook on InferenceSession. Its listeners see, change or replace each creation and each run.

ORT creates a native session in the constructor, in `set_providers`, and when it falls back to other providers. The
class is changed in place, so every name for it, and every subclass, is reached. The first listener imports ORT.

A listener is given the event and a function that goes on with it. It runs on the caller's thread, and what it raises
reaches that caller. A later listener surrounds the earlier ones.
"""

import contextlib
import copy
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

# A method of SessionOptions, and its arguments. Those of a method that lends ORT memory are not kept.
OptionCall = tuple[str, tuple[Any, ...]]
LENDING_METHODS = ("add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory")
PROVIDER_METHODS = (
    "add_provider",
    "add_provider_for_devices",
    "set_provider_selection_policy",
    "set_provider_selection_policy_delegate",
)
# What these add to a SessionOptions cannot be read back from it.
_NOTED_METHODS = (
    *LENDING_METHODS,
    *PROVIDER_METHODS,
    "add_free_dimension_override_by_denotation",
    "add_free_dimension_override_by_name",
    "add_session_config_entry",
    "register_custom_ops_library",
)
# Each way to run, with the name of the parameter that holds its inputs.
_FEEDS = {
    "run": "input_feed",
    "run_async": "input_feed",
    "run_with_iobinding": "iobinding",
    "run_with_ort_values": "input_dict_ort_values",
    "run_with_ortvaluevector": "feeds",
}


@dataclass
class Creation:
    """A listener may assign `options` and the three arguments before it goes on, or call `reuse` instead."""

    # The Python object. It has no native session until the creation is done.
    session: Any
    providers: Any
    provider_options: Any
    disabled_optimizers: Any
    # Whether the object has had a native session before: true in `set_providers`, and when a run falls back.
    is_replacement: bool
    # The calls on the caller's options since the hook was installed.
    option_calls: list[OptionCall]
    # Once it has one: the attributes that it gained, which are the native session and what was read from that.
    native: Mapping[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> str | bytes:
        """The path as it was given, or the content."""
        model: str | bytes = self.session._model_path or self.session._model_bytes
        return model

    @property
    def options(self) -> Any:
        """The caller's own SessionOptions, or None. Afterwards, ORT's copy of them."""
        return self.session._sess_options

    @options.setter
    def options(self, options: Any) -> None:
        self.session._sess_options = options

    def reuse(self, native: Mapping[str, Any]) -> None:
        """Share the native session of an earlier creation."""
        self.native = native
        vars(self.session).update(native)


@dataclass
class RunCall:
    """A listener may change `arguments` before it goes on. What it returns is the run's result."""

    session: Any
    method: str
    # By the names of ORT's parameters.
    arguments: dict[str, Any]

    @property
    def feed(self) -> Any:
        """A mapping, an IOBinding or an OrtValueVector."""
        return self.arguments.get(_FEEDS[self.method])


Listener = Callable[[Creation, Callable[[], None]], None]
RunListener = Callable[[RunCall, Callable[[], Any]], Any]
# Asked before every run, with its session, so it must be quick.
Wants = Callable[[Any], object]

# Each is changed by single operations only.
_listeners: list[Listener] = []
_run_listeners: list[tuple[RunListener, Wants]] = []
_option_calls: "weakref.WeakKeyDictionary[Any, list[OptionCall]]" = weakref.WeakKeyDictionary()
_installing = threading.Lock()
_installed: set[Callable[[Any], None]] = set()


def listen(listener: Listener) -> None:
    """To the creations of every thread, for the rest of the process."""
    _install(_hook_creation)
    _listeners.append(listener)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listen(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def listen_to_runs(listener: RunListener, wants: Wants = id) -> None:
    """A method that was bound before the first such listener, as in `run = session.run`, is not heard."""
    _install(_hook_runs)
    _run_listeners.append((listener, wants))


@contextlib.contextmanager
def listening_to_runs(listener: RunListener, wants: Wants = id) -> Iterator[None]:
    listen_to_runs(listener, wants)
    try:
        yield
    finally:
        _run_listeners.remove((listener, wants))


def _install(hook: Callable[[Any], None]) -> None:
    if hook in _installed:
        return
    # Not `onnxruntime.InferenceSession`, to which a program may have assigned another class.
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    with _installing:
        if hook not in _installed:
            hook(InferenceSession)
            _installed.add(hook)


def _hook_creation(session_class: Any) -> None:
    from onnxruntime.capi._pybind_state import SessionOptions

    original = session_class._create_inference_session

    @functools.wraps(original)
    def create(session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None) -> None:
        options, is_replacement = session._sess_options, "_providers" in vars(session)
        calls = list(_option_calls.get(options, ())) if isinstance(options, SessionOptions) else []
        creation = Creation(session, providers, provider_options, disabled_optimizers, is_replacement, calls)
        go_on: Callable[[], None] = functools.partial(_create_native, original, creation)
        for listener in tuple(_listeners):
            go_on = functools.partial(listener, creation, go_on)
        go_on()

    session_class._create_inference_session = create
    for name in _NOTED_METHODS:
        if hasattr(SessionOptions, name):
            setattr(SessionOptions, name, _noting(getattr(SessionOptions, name), name))


def _create_native(original: Callable[..., None], creation: Creation) -> None:
    attributes = vars(creation.session)
    before = dict(attributes)
    original(creation.session, creation.providers, creation.provider_options, creation.disabled_optimizers)
    creation.native = {name: value for name, value in attributes.items() if before.get(name, before) is not value}
    # ORT's copy of the options can be given to another session.
    _option_calls[creation.options] = list(creation.option_calls)


def _noting(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(options: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(options, *arguments, **keywords)
        given = () if name in LENDING_METHODS else (*arguments, *keywords.values())
        kept = tuple(copy.copy(each) if isinstance(each, dict | list) else each for each in given)
        _option_calls.setdefault(options, []).append((name, kept))
        return result

    return method


def _hook_runs(session_class: Any) -> None:
    for name in _FEEDS:
        if hasattr(session_class, name):
            setattr(session_class, name, _with_run_listeners(getattr(session_class, name), name))


def _with_run_listeners(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    parameters = list(inspect.signature(original).parameters)[1:]

    def tell(session: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        arguments = dict(zip(parameters, positional, strict=False), **keywords)
        if len(arguments) != len(positional) + len(keywords):
            return original(session, *positional, **keywords)  # raises the TypeError
        call = RunCall(session, name, arguments)
        go_on: Callable[[], Any] = lambda: original(session, **call.arguments)  # noqa: E731
        for listener, wants in tuple(_run_listeners):
            if wants(session):
                go_on = functools.partial(listener, call, go_on)
        return go_on()

    @functools.wraps(original)
    def method(self: Any, *positional: Any, **keywords: Any) -> Any:
        for _, wants in _run_listeners:
            if wants(self):
                return tell(self, positional, keywords)
        return original(self, *positional, **keywords)

    # A server's hot path. Its arguments are spelled out, since packing them costs more than the rest.
    @functools.wraps(original)
    def run(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        for _, wants in _run_listeners:
            if wants(self):
                return tell(self, (output_names, input_feed, run_options), {})
        return original(self, output_names, input_feed, run_options)

    return run if parameters == ["output_names", "input_feed", "run_options"] else method
