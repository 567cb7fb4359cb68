"""Logs each line's accesses in order. What a line has changed is told by comparing the objects that it names.

So a write is seen whatever makes it: an assignment, `setattr`, `append` or numpy's `out=`. It is slow, and it keeps
objects alive, so it runs apart from the search.
"""

import contextlib
import enum
import operator
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ortstress.targets.points.touches import paths_by_line

# The id of an object, and one of its attributes or CONTENTS.
Key = tuple[int, str]
CONTENTS = ""
_MISSING = object()
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_STATELESS = (*_SCALARS, tuple, frozenset, range, FunctionType, BuiltinFunctionType, MethodType)
_CONTAINERS = (list, dict, set, deque)
_MAX_ACCESSES = 1_000_000
# Of a larger container only the length is compared, and of a larger array so many values.
_MAX_ITEMS = 2_000
_MAX_VALUES = 1 << 16


class Effect(enum.IntEnum):
    READS = enum.auto()
    # It calls a method of the object, which may change what Python cannot see.
    CALLS = enum.auto()
    # It assigns, perhaps the value that was there.
    ASSIGNS = enum.auto()
    CHANGES = enum.auto()


@dataclass(eq=False)
class Visit:
    """One execution of a line."""

    # On whose behalf it ran.
    party: Hashable
    file: str
    line: int
    # The top-level package of its module.
    package: str
    # Which line of the trail it is.
    mark: int
    # The objects that it names, each with its expression.
    objects: list[tuple[str, Any]] = field(default_factory=list)
    accesses: list["Access"] = field(default_factory=list)


class Access(NamedTuple):
    visit: Visit
    key: Key
    # As the line spells it.
    name: str
    effect: Effect


class AccessLog:
    """For threads of which one runs at a time."""

    def __init__(self) -> None:
        self.accesses: list[Access] = []
        # By id, so that no id is used twice.
        self.objects: dict[int, Any] = {}
        self._visits: dict[int, Visit] = {}
        # The line that is running, and the state of its objects when it last went on.
        self._running: Visit | None = None
        self._before: list[Any] = []

    def following(
        self, inner: Callable[[FrameType, str, Any], Any], party: Callable[[], Hashable], mark: Callable[[], int]
    ) -> Callable[[FrameType, str, Any], Any]:
        """A frame's trace function, around another in which the thread may be preempted."""

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            own = self._visits.get(id(frame))
            self._pause(own, party())
            inner(frame, event, argument)
            if len(self.accesses) > _MAX_ACCESSES:
                return on_event
            if event == "line":
                own = self._visits[id(frame)] = self._begin(frame, party(), mark())
            elif event == "return":
                self._visits.pop(id(frame), None)
                own = self._visit_around(frame)
            elif own is not None and self.accesses and self.accesses[-1].visit.party != own.party:
                self.accesses += own.accesses
            self._running, self._before = own, [_state_of(each) for _, each in own.objects] if own else []
            return on_event

        return on_event

    def _visit_around(self, frame: FrameType) -> Visit | None:
        outer = frame.f_back
        while outer is not None and id(outer) not in self._visits:
            outer = outer.f_back
        return None if outer is None else self._visits[id(outer)]

    def _pause(self, own: Visit | None, party: Hashable) -> None:
        running, self._running = self._running, None
        if running is not None and running.party == party:
            for (name, value), before in zip(running.objects, self._before, strict=True):
                for attribute in _changed(before, _state_of(value)):
                    spelt = f"{name}.{attribute}".strip(".")
                    self.accesses.append(Access(running, (self._id(value), attribute), spelt, Effect.CHANGES))
        elif own is not None and self.accesses and self.accesses[-1].visit.party != own.party:
            # Others ran in the middle of this line, so its accesses may as well have come after theirs.
            self.accesses += own.accesses

    def _begin(self, frame: FrameType, party: Hashable, mark: int) -> Visit:
        code, variables, module = frame.f_code, frame.f_locals, frame.f_globals
        visit = Visit(party, code.co_filename, frame.f_lineno, module.get("__name__", "").partition(".")[0], mark)
        objects: dict[int, tuple[str, Any]] = {}

        def note(owner: Any, attribute: str, name: str, effect: Effect) -> None:
            visit.accesses.append(Access(visit, (self._id(owner), attribute), name, effect))

        def watch(name: str, value: Any) -> None:
            objects.setdefault(id(value), (name, value))

        if code.co_argcount and code.co_varnames[0] in variables:
            watch(code.co_varnames[0], variables[code.co_varnames[0]])
        for path in paths_by_line(code.co_filename, code).get(frame.f_lineno, ()):
            name, value = path.first, variables.get(path.first, _MISSING)
            last = Effect.ASSIGNS if path.is_assigned else Effect.READS
            if name and name not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                value = module.get(name, _MISSING)
                note(module, name, name, Effect.READS if path.attributes else last)
                if path.is_assigned and not path.attributes:
                    watch("", _Globals(module))
            for number, attribute in enumerate(path.attributes, 1):
                if value is _MISSING:
                    break
                owner, value, is_last = value, _attribute(value, attribute), number == len(path.attributes)
                if is_last and not issubclass(type(owner), _STATELESS):
                    watch(name, owner)
                if is_last and _is_method(value) and _is_instance(owner):
                    note(owner, CONTENTS, name, Effect.READS if _has_contents(owner) else Effect.CALLS)
                name = f"{name}.{attribute}"
                note(owner, attribute, name, last if is_last else Effect.READS)
            if value is not _MISSING and _is_instance(value) and not _is_method(value):
                watch(name, value)
                if not path.is_assigned or path.is_changed:
                    note(value, CONTENTS, name, Effect.ASSIGNS if path.is_changed else Effect.READS)
        visit.objects = list(objects.values())
        self.accesses += visit.accesses
        return visit

    def _id(self, value: Any) -> int:
        """A module stands for its globals, and a view for the array that has its memory."""
        if issubclass(type(value), ModuleType | _Globals):
            value = vars(value)
        elif type(value) is np.ndarray and value.base is not None:
            value = value.base
        self.objects[id(value)] = value
        return id(value)


class _Globals:
    def __init__(self, module: dict[str, Any]) -> None:
        self.__dict__ = module


def _is_instance(value: Any) -> bool:
    return not issubclass(type(value), (*_STATELESS, ModuleType, type, property))


def _is_method(member: Any) -> bool:
    """Also of a native class, each kind of which has a type of its own for them."""
    return callable(member) and hasattr(type(member), "__get__")


def _has_contents(value: Any) -> bool:
    return issubclass(type(value), (*_CONTAINERS, np.ndarray, bytearray))


def _own_attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return vars(value) if issubclass(type(value), type) else {}


def _attribute(owner: Any, name: str) -> Any:
    """Without running any of the user's code."""
    if name in (own := _own_attributes(owner)):
        return own[name]
    for base in owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__:
        if (value := vars(base).get(name, _MISSING)) is not _MISSING:
            if type(value) is not MemberDescriptorType:
                return value
            with contextlib.suppress(AttributeError, TypeError):
                return value.__get__(owner)
    return _MISSING


def _state_of(value: Any) -> dict[str, Any]:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        sample = np.ndarray.view(value, np.ndarray).flat[:: 1 + value.size // _MAX_VALUES]
        return {CONTENTS: zlib.crc32(sample.tobytes())}
    if kind is bytearray:
        return {CONTENTS: zlib.crc32(value)}
    if base := next((each for each in _CONTAINERS if issubclass(kind, each)), None):
        size = base.__len__(value)
        return {CONTENTS: size if size > _MAX_ITEMS else _Items(_items_of(base, value))}
    slots = {name: _attribute(value, name) for name in vars(kind).get("__slots__", ())}
    return {**slots, **_own_attributes(value)}


def _items_of(base: Any, container: Any) -> Iterator[Any]:
    yield from base.__iter__(container)
    if base is dict:
        yield from dict.values(container)


class _Items(list[Any]):
    """What a container held at one moment."""


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is _Items and type(other) is _Items:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one is other or (type(one) is type(other) and type(one) in _SCALARS and one == other)


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    if len(before) == len(after) and all(map(operator.is_, before.values(), after.values())):
        return []
    return [name for name in before | after if not _is_same(before.get(name, _MISSING), after.get(name, _MISSING))]
