"""A survey: which objects each line touches, and so which places lie beside state that the threads share.

A line's names and attributes are looked up as it begins, without running any of the user's code.
"""

import ast
import functools
import inspect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ortstress.data.code import CONFLICT, PRIVATE, SHARED, Detour, Stop
from ortstress.data.sites import Site
from ortstress.data.trial import Schedule
from ortstress.scheduler.python_sites import MINOR, syntax_of
from ortstress.worker.code.guests import Guest

# An object's id, and one of its attributes. 0 stands for an object that is not known, and "" for its contents.
Key = tuple[int, str]
READ, USE, WRITE = range(3)
_UNKNOWN = object()
_IMMUTABLE = (type(None), int, float, complex, str, bytes, tuple, frozenset, range, type, property, ModuleType)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodType, staticmethod, classmethod)
# Objects are kept so that no id is reused. Past this many bytes of arrays, a few false neighbours cost less.
_MAX_KEPT_BYTES = 1 << 28
_MAX_STOPS = 300_000


class _Path(NamedTuple):
    """An expression such as `self.cache.items`."""

    # It begins with "" if the first object is the result of a call or an index.
    names: tuple[str, ...]
    is_assigned: bool
    # As in `path[i] = x` and `path += x`.
    is_changed: bool


@dataclass
class _Passed:
    site: Site
    nth: int
    step: int
    # Of its line. All stops of one visit of the line have the same object.
    touches: dict[Key, int]
    begins_line: bool
    # Whether CPython could switch threads just before it or just after it.
    has_gil_switch: bool


class _Line(NamedTuple):
    rank: int
    # As in Stop.
    ahead: dict[str, bool]


@dataclass
class _Walk:
    step: int = 0
    passed: list[_Passed] = field(default_factory=list)
    visits: Counter[tuple[int, Site]] = field(default_factory=Counter)
    is_gil_offered: bool = True


class Survey:
    def __init__(self) -> None:
        self._walks: dict[Guest, _Walk] = defaultdict(_Walk)
        self._kept: dict[int, object] = {}
        self._kept_bytes = 0

    def begin_step(self, guest: Guest, step: int) -> None:
        self._walks[guest].step = step

    def offer_gil(self, guest: Guest) -> None:
        walk = self._walks[guest]
        walk.is_gil_offered = True
        if walk.passed:
            walk.passed[-1].has_gil_switch = True

    def note_stop(self, guest: Guest, site: Site, touches: dict[Key, int] | None) -> None:
        walk = self._walks[guest]
        if (guest.is_caller or guest.entered is not None) and len(walk.passed) < _MAX_STOPS:
            nth = walk.visits[walk.step, site]
            touches = {} if touches is None else touches
            begins_line = not walk.passed or walk.passed[-1].touches is not touches
            walk.passed.append(_Passed(site, nth, walk.step, touches, begins_line, walk.is_gil_offered))
            walk.visits[walk.step, site], walk.is_gil_offered = nth + 1, False

    def visit_line(self, frame: FrameType) -> dict[Key, int]:
        touches: dict[Key, int] = {}
        variables = frame.f_locals
        for path in _paths_by_line(frame.f_code.co_filename).get(frame.f_lineno, ()):
            for key, how in self._follow(frame, variables, path):
                touches[key] = max(how, touches.get(key, READ))
        return touches

    def _follow(self, frame: FrameType, variables: dict[str, Any], path: _Path) -> list[tuple[Key, int]]:
        first, code = path.names[0], frame.f_code
        keys: list[Key] = []
        value = variables.get(first, _UNKNOWN)
        if first in code.co_freevars:
            keys.append((0, first))
        elif first and first not in code.co_varnames and first not in code.co_cellvars:
            keys.append((id(frame.f_globals), first))
            value = frame.f_globals.get(first, _UNKNOWN)
        owner = _UNKNOWN
        for name in path.names[1:]:
            keys.append((self._id(value), name))
            owner, value = value, _attribute(value, name)
        found = [(key, READ) for key in keys]
        if path.is_assigned and keys:
            found[-1] = keys[-1], WRITE
        # A method of a built-in type, such as `append`, may change its object.
        if type(value) is MethodDescriptorType:
            value = owner
        elif len(path.names) == 1 and first in ("self", "cls") and not path.is_changed:
            return found
        if value is not _UNKNOWN and not issubclass(type(value), _IMMUTABLE + _FUNCTIONS):
            is_view = type(value) is np.ndarray and value.base is not None
            found.append(((self._id(value.base if is_view else value), ""), WRITE if path.is_changed else USE))
        return found

    def _id(self, value: Any) -> int:
        if value is _UNKNOWN:
            return 0
        if id(value) not in self._kept and self._kept_bytes < _MAX_KEPT_BYTES:
            self._kept[id(value)] = value
            self._kept_bytes += value.nbytes if type(value) is np.ndarray else 0
        return id(value)

    def forget_objects(self) -> None:
        self._kept.clear()

    def stops(self) -> list[Stop]:
        """Of a site's visits that rank alike, only the first two and the last."""
        ranks, stops = self._ranks(), []
        for guest, walk in self._walks.items():
            if guest.index is None:
                continue
            lines, before = _lines_of(walk, ranks), PRIVATE
            alike: dict[tuple[int, Site, int], list[_Passed]] = defaultdict(list)
            for passed in walk.passed:
                own = lines[id(passed.touches)].rank
                rank = min(own, before)
                if passed.site in MINOR:
                    rank = min(rank + 1, PRIVATE)
                alike[passed.step, passed.site, rank][2:] = [passed]
                before = own
            for (step, site, rank), group in alike.items():
                for passed in group:
                    ahead = lines[id(passed.touches)].ahead if passed.begins_line else {}
                    stops.append(Stop(guest.index, step, site, passed.nth, rank, ahead))
        return stops

    def _ranks(self) -> dict[Key, int]:
        users: dict[Key, dict[Guest, int]] = defaultdict(dict)
        for guest, walk in self._walks.items():
            for touches in {id(passed.touches): passed.touches for passed in walk.passed}.values():
                for key, how in touches.items():
                    users[key][guest] = max(how, users[key].get(guest, READ))
        ranks = {}
        for key, hows in users.items():
            if len(hows) > 1 and max(hows.values()) > READ:
                ranks[key] = CONFLICT if WRITE in hows.values() else SHARED
        return ranks

    def detours(self, schedule: Schedule) -> list[Detour]:
        detours = []
        by_index = {guest.index: walk for guest, walk in self._walks.items()}
        for number, preemption in enumerate(schedule.preemptions):
            passed = [each for each in by_index.get(preemption.thread, _Walk()).passed if each.step == preemption.step]
            places = [(each.site, each.nth) for each in passed]
            wanted = preemption.at.site, preemption.at.nth
            if wanted in places and not passed[at := places.index(wanted)].has_gil_switch:
                sides = reversed(passed[:at]), passed[at:]
                nearest = [next((each for each in side if each.has_gil_switch), None) for side in sides]
                detours.append(Detour(number, [(each.site, each.nth) for each in nearest if each is not None]))
        return detours


def _lines_of(walk: _Walk, ranks: dict[Key, int]) -> dict[int, _Line]:
    """Each visit of a line, by the id of its touches.

    A line that uses a shared object may be taking a lock, inside which no rival could get in. So all up to the
    next such line lies ahead of it.
    """
    lines: dict[int, _Line] = {}
    section: dict[str, bool] = {}
    for touches in reversed({id(passed.touches): passed.touches for passed in walk.passed}.values()):
        shared = {key: ranks[key] for key in touches if key in ranks}
        ahead = {key[1]: touches[key] > READ for key, rank in shared.items() if rank == CONFLICT}
        section |= {name: writes or section.get(name, False) for name, writes in ahead.items()}
        if SHARED in shared.values():
            ahead, section = section, {}
        lines[id(touches)] = _Line(min(shared.values(), default=PRIVATE), ahead)
    return lines


def _attribute(owner: Any, name: str) -> Any:
    if owner is _UNKNOWN:
        return _UNKNOWN
    try:
        return object.__getattribute__(owner, "__dict__")[name]  # the usual case, and ten times faster
    except (AttributeError, KeyError):
        value = inspect.getattr_static(owner, name, _UNKNOWN)
    if type(value) is MemberDescriptorType:
        try:
            return value.__get__(owner)
        except (AttributeError, TypeError):
            return _UNKNOWN
    return value


@functools.cache
def _paths_by_line(file: str) -> dict[int, set[_Path]]:
    paths: dict[int, set[_Path]] = defaultdict(set)
    nodes = list(ast.walk(syntax_of(file)))
    changed: set[ast.expr] = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    for node in nodes:
        if isinstance(node, ast.Subscript) and (node in changed or not isinstance(node.ctx, ast.Load)):
            changed.add(node.value)
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and node not in inner:
            paths[node.lineno].add(_Path(_names_in(node), not isinstance(node.ctx, ast.Load), node in changed))
    return paths


def _names_in(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute):
        return (*_names_in(node.value), node.attr)
    return (node.id if isinstance(node, ast.Name) else "",)
