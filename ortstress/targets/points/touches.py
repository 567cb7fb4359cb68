"""Which objects a line touches. Its names are looked up as it begins, without running any of the user's code."""

import ast
import functools
import inspect
from collections import defaultdict
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ortstress.scheduler.python_sites import nodes_of

# An object's id, and one of its attributes. 0 stands for an object that is not known, and "" for its contents.
Key = tuple[int, str]
READ, USE, WRITE = range(3)
Touches = dict[Key, int]
# Where a path begins.
_LOCAL, _CLOSURE, _GLOBAL = range(3)
_UNKNOWN = object()
_IMMUTABLE = (type(None), int, float, complex, str, bytes, tuple, frozenset, range, type, property, ModuleType)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodType, staticmethod, classmethod)
_HOLDS_NO_STATE = _IMMUTABLE + _FUNCTIONS
# Objects are kept so that no id is reused. Past this many bytes of arrays, a few false neighbours cost less.
_MAX_KEPT_BYTES = 1 << 28


class Path(NamedTuple):
    """An expression such as `self.cache.items`."""

    scope: int
    # Empty if the first object is the result of a call or an index.
    first: str
    attributes: tuple[str, ...]
    is_assigned: bool
    # As in `path[i] = x` and `path += x`.
    is_changed: bool


class AccessTracker:
    """Its keys hold for as long as it keeps the objects that it has seen."""

    def __init__(self) -> None:
        self._kept: dict[int, object] = {}
        self._kept_bytes = 0

    def touches(self, frame: FrameType, paths: list[Path]) -> Touches:
        touches: Touches = {}
        variables = frame.f_locals
        for scope, first, attributes, is_assigned, is_changed in paths:
            key, owner, value = None, _UNKNOWN, variables.get(first, _UNKNOWN)
            if scope == _CLOSURE:
                key = 0, first
            elif scope == _GLOBAL:
                key, value = (id(frame.f_globals), first), frame.f_globals.get(first, _UNKNOWN)
            for name in attributes:
                if key is not None:
                    touches.setdefault(key, READ)
                key, owner, value = (self._id(value), name), value, _attribute(value, name)
            if key is not None:
                touches[key] = WRITE if is_assigned else touches.get(key, READ)
            # A method of a built-in type, such as `append`, may change its object.
            if type(value) is MethodDescriptorType:
                value = owner
            if value is not _UNKNOWN and not issubclass(type(value), _HOLDS_NO_STATE):
                is_view = type(value) is np.ndarray and value.base is not None
                contents = self._id(value.base if is_view else value), ""
                touches[contents] = WRITE if is_changed else touches.get(contents, USE)
        return touches

    def _id(self, value: Any) -> int:
        if value is _UNKNOWN:
            return 0
        if id(value) not in self._kept and self._kept_bytes < _MAX_KEPT_BYTES:
            self._kept[id(value)] = value
            self._kept_bytes += value.nbytes if type(value) is np.ndarray else 0
        return id(value)


def _attribute(owner: Any, name: str) -> Any:
    if owner is _UNKNOWN:
        return _UNKNOWN
    try:
        own = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        own = {}
    if name in own:
        return own[name]
    # `getattr_static` is ten times slower, so it is kept for what a class has.
    if not isinstance(owner, type) and not any(name in vars(base) for base in type(owner).__mro__):
        return _UNKNOWN
    value = inspect.getattr_static(owner, name, _UNKNOWN)
    if type(value) is MemberDescriptorType:
        try:
            return value.__get__(owner)
        except (AttributeError, TypeError):
            return _UNKNOWN
    return value


@functools.cache
def paths_by_line(file: str, code: CodeType) -> dict[int, list[Path]]:
    """Equal code objects may come from different files."""
    nodes = nodes_of(code)
    changed: set[ast.expr] = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    for node in nodes:
        if isinstance(node, ast.Subscript) and (node in changed or not isinstance(node.ctx, ast.Load)):
            changed.add(node.value)
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    paths: dict[int, list[Path]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and node not in inner:
            first, *attributes = _names_in(node)
            is_assigned = not isinstance(node.ctx, ast.Load)
            path = Path(_scope_of(first, code), first, tuple(attributes), is_assigned, node in changed)
            if _may_reach_state(path) and path not in paths[node.lineno]:
                paths[node.lineno].append(path)
    return paths


def _may_reach_state(path: Path) -> bool:
    """Binding a local name does not, and every method passes `self` around."""
    if path.scope != _LOCAL or path.attributes or path.is_changed:
        return True
    return not path.is_assigned and path.first not in ("self", "cls")


def _scope_of(name: str, code: CodeType) -> int:
    if name in code.co_freevars:
        return _CLOSURE
    return _LOCAL if not name or name in code.co_varnames or name in code.co_cellvars else _GLOBAL


def _names_in(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute):
        return (*_names_in(node.value), node.attr)
    return (node.id if isinstance(node, ast.Name) else "",)
