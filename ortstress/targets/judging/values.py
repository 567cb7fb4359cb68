"""What a call returned or raised, copied at once into a form that can be compared later."""

import dataclasses
import enum
import functools
import re
import reprlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ortstress.adapters.world import Waitable
from ortstress.model.trial import Interruption
from ortstress.workers.comparison import is_close, usual_tolerance

ROOT = "result"
# Stands apart, so that an exception counts even where the result is not compared.
RAISING = "what it raises"
# Deeper than this is rarely an answer, and often the whole service, reached through a reference.
_MAX_DEPTH = 8
_MAX_PARTS = 20_000
# A Python float has often been a float32.
_PYTHON_FLOAT_RELATIVE = 1e-5
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60


@dataclass(frozen=True)
class Opaque:
    """An object whose contents cannot be read."""

    kind: str

    def __repr__(self) -> str:
        return f"a {self.kind}"


@dataclass(frozen=True)
class Layout:
    """A container's type, and its length or keys."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Disturbance:
    """The waits that failed during a call, in its own thread or in a started one."""

    # By file and line: how many tries and timed waits of Python's failed, and whether any was made to.
    failed: tuple[tuple[str, int], ...] = ()
    was_made_to_fail: bool = False
    was_refused: bool = False
    # Whether a try failed, or a timeout came early, in the call's own thread.
    is_own: bool = False
    timeouts: int = 0
    # A timeout expired only because another thread was slow. Another than those in `failed` is one such as a socket's.
    timed_out_early: bool = False
    has_other_timeout: bool = False
    # Its sleeps that ended while a preempted thread stood still, and those that lasted in real time.
    held_sleeps: int = 0
    real_sleeps: int = 0
    # If its task was cancelled, or its client left.
    interruption: Interruption | None = None

    @property
    def is_any(self) -> bool:
        has_polled = self.held_sleeps + self.real_sleeps > 1
        return self.was_refused or self.timed_out_early or has_polled or self.interruption is not None


@dataclass
class Result:
    # By path, as in "result['ids'][0]": an array, a scalar, a Layout or an Opaque. Containers come first.
    parts: dict[str, Any] = field(default_factory=dict)
    # If it raised: the exception's type, its type and message, and its traceback.
    raised: str = ""
    error: str = ""
    traceback: str = ""
    # By a `raise` statement of controlled code.
    is_raised_on_purpose: bool = False
    is_stuck: bool = False
    # An answer whose HTTP status asks the client to try again later.
    is_refusal: bool = False
    # The call made a wait with a timeout.
    has_deadline: bool = False
    disturbance: Disturbance = Disturbance()

    @property
    def may_have_given_up(self) -> bool:
        return self.disturbance.is_own or (self.disturbance.is_any and bool(self.raised))

    @property
    def size(self) -> int:
        return sum(getattr(part, "nbytes", 100) for part in self.parts.values())

    def __str__(self) -> str:
        if self.is_stuck:
            return "never returns"
        if self.raised:
            return f"raises {self.error}"
        leaves = [brief(part) for part in self.parts.values() if not isinstance(part, Layout)]
        shown = ", ".join(leaves[:4]) + (", …" if len(leaves) > 4 else "")
        return f"returns {shown or self.parts.get(ROOT)}"


def result_of(value: object) -> Result:
    parts: dict[str, Any] = {}
    _copy(value, ROOT, parts, ())
    return Result(parts)


def result_of_error(error: BaseException, traceback: str) -> Result:
    kind, message = type(error).__name__, " ".join(str(error).split())
    parts = {ROOT: Layout(f"the exception {kind}"), f"{ROOT}.message": _ADDRESS.sub("0x…", message)}
    return Result(parts, kind, f"{kind}: {message}".removesuffix(": "), traceback)


def brief(part: object) -> str:
    if isinstance(part, np.ndarray):
        return np.array2string(part.ravel(), threshold=6, edgeitems=2, precision=4, max_line_width=999)
    return _brief.repr(part)


def _copy(value: Any, path: str, parts: dict[str, Any], within: tuple[int, ...]) -> None:
    kind = type(value).__name__
    if isinstance(value, enum.Enum):
        parts[path] = str(value)
    elif value is None or isinstance(value, bool | int | float | complex | str | bytes):
        parts[path] = value
    elif isinstance(value, bytearray | memoryview):
        parts[path] = bytes(value)
    elif isinstance(value, set | frozenset):
        parts[path] = tuple(sorted(_ADDRESS.sub("0x…", repr(item)) for item in value))
    elif (array := _as_array(value)) is not None:
        parts[path] = array
    elif id(value) in within:
        parts[path] = Layout(f"the {kind} around it")
    elif len(within) < _MAX_DEPTH and len(parts) < _MAX_PARTS and (contents := _contents(value)) is not None:
        parts[path], inner = contents
        for suffix, item in inner.items():
            _copy(item, path + suffix, parts, (*within, id(value)))
    elif any(vars(base).get("__hash__") for base in type(value).__mro__[:-1]):
        parts[path] = _ADDRESS.sub("0x…", repr(value))  # a date, a path or a decimal
    else:
        parts[path] = Opaque(kind)


def _as_array(value: Any) -> Any:
    if isinstance(value, type | Mapping):
        return None
    if isinstance(value, list | tuple):
        # One part, where a long list of numbers would be thousands.
        is_numbers = len(value) > 8 and set(map(type, value)) in ({int}, {float})
        array = np.array(value) if is_numbers else None
        return array.astype(np.float32) if array is not None and array.dtype == float else array
    try:
        if hasattr(type(value), "detach"):
            value = value.detach().cpu()
        if hasattr(type(value), "__array__"):
            return np.asarray(value).copy()
        return np.array(value.numpy()) if hasattr(type(value), "numpy") else None
    except Exception:
        return None  # such as a tensor on a device


def _contents(value: Any) -> tuple[Layout, dict[str, Any]] | None:
    kind = type(value).__name__
    if isinstance(value, Mapping):
        inner = {f"[{_ADDRESS.sub('0x…', repr(key))}]": item for key, item in list(value.items())}
        return Layout(f"a {kind} of {''.join(sorted(inner)) or 'nothing'}"), inner
    if isinstance(value, list | tuple | deque):
        items = list(value)
        return Layout(f"a {kind} of {len(items)}"), {f"[{number}]": item for number, item in enumerate(items)}
    if isinstance(value, type | ModuleType | FunctionType | MethodType | BuiltinFunctionType | Waitable):
        return None
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if each.compare]
    else:
        slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
        # What an object keeps to itself is no part of an answer.
        names = [name for name in [*getattr(value, "__dict__", ()), *slots] if not name.startswith("_")]
    if not names or hasattr(value, "__fspath__"):
        return None
    return Layout(f"a {kind}"), {f".{name}": getattr(value, name, None) for name in names}


@dataclass(frozen=True)
class Comparer:
    rtol: float | None = None
    atol: float | None = None
    # The names of keys and attributes that the user has left out.
    ignore: tuple[str, ...] = ()

    def differences(
        self,
        actual: Result,
        expected: Result,
        ignored: Collection[str] = (),
        must_be_exact: Callable[[str, Any], bool] = lambda path, part: False,
    ) -> Iterator[str]:
        """The paths at which they differ. What lies below an ignored or a differing path is skipped."""
        if actual.raised != expected.raised:
            if RAISING not in ignored:
                yield RAISING
            return
        skipped = list(ignored)
        for path, wanted in expected.parts.items():
            if path.endswith(self._ignored_endings):
                skipped.append(path)
            part = actual.parts.get(path)
            agrees = self._agree(part, wanted) and (is_same(part, wanted) or not must_be_exact(path, part))
            if not agrees and not _is_within(path, skipped):
                skipped.append(path)
                yield path

    @functools.cached_property
    def _ignored_endings(self) -> tuple[str, ...]:
        return tuple(ending for name in self.ignore for ending in (f".{name}", f"[{name!r}]"))

    def _agree(self, actual: Any, expected: Any) -> bool:
        if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
            if actual.shape != expected.shape or actual.dtype != expected.dtype:
                return False
            if actual.dtype == object:
                return _ADDRESS.sub("", repr(actual.tolist())) == _ADDRESS.sub("", repr(expected.tolist()))
            return is_same(actual, expected) or self._close(actual, expected, usual_tolerance(expected.dtype.name))
        if isinstance(actual, np.ndarray) or isinstance(expected, np.ndarray):
            return False
        if isinstance(actual, float | complex) and isinstance(expected, float | complex):
            return actual == expected or self._close(np.array(actual), np.array(expected), _PYTHON_FLOAT_RELATIVE)
        return bool(actual == expected)

    def _close(self, actual: Any, expected: Any, relative: float | None) -> bool:
        if relative is None and (expected.dtype.kind not in "iu" or not (self.rtol or self.atol)):
            return bool(np.array_equal(actual, expected))
        rtol = (relative or 0.0) if self.rtol is None else self.rtol
        return bool(is_close(actual, expected, rtol, self.atol).all())


def is_same(one: Any, other: Any) -> bool:
    """For two parts that agree: whether they do so without any tolerance."""
    return bits_of(one) == bits_of(other)


def bits_of(part: Any) -> bytes | None:
    """None for a part that is never compared with a tolerance."""
    if isinstance(part, np.ndarray):
        return None if part.dtype == object else part.tobytes()
    return np.array(part).tobytes() if isinstance(part, float | complex) else None


def _is_within(path: str, outer: Collection[str]) -> bool:
    return any(path == each or path.startswith((f"{each}.", f"{each}[")) for each in outer)


def describe_difference(actual: Any, expected: Any) -> str:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        if brief(actual) == brief(expected):
            first = int(np.flatnonzero(actual != expected)[0])
            return f"{actual.flat[first]} at {first}, not {expected.flat[first]}"
    return f"{brief(actual)}, not {brief(expected)}"
