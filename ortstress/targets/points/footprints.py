"""What an instruction of the user's code, or a call into a library, may read and write.

This errs on the side of too much, since the exhaustive search leaves out the orders of moves that have nothing in
common. A library call may change all that its arguments lead to, and any state that libraries keep, such as a file.
"""

import collections
import contextlib
import functools
import gc
import re
import sys
from collections.abc import Iterable, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from ortstress.adapters.world import world
from ortstress.targets.points.operands import Instruction, objects_in

# An object's id and the name of an attribute, or WHOLE. True for a write.
Footprint = dict[tuple[int, str], bool]
WHOLE = ""
LIBRARY_STATE, EVERYTHING = (0, WHOLE), (1, WHOLE)

# Their functions change nothing but their arguments, unless their names match `_REACHES_OUTSIDE`.
_STATELESS = {"abc", "array", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses", "enum"}
_STATELESS |= {"functools", "heapq", "inspect", "itertools", "json", "math", "numbers", "numpy", "operator", "queue"}
_STATELESS |= {"re", "string", "struct", "threading", "types", "typing"}
_REACHES_OUTSIDE = re.compile(r"open|print|input|exec|eval|__import__|.*(save|load|file|txt|memmap|dump).*")
# Built-in functions and methods that do not look inside what a container holds, and that only read or only store.
_LOOKS = {"bool", "callable", "copy", "enumerate", "get", "id", "isinstance", "issubclass", "items", "iter", "keys"}
_LOOKS |= {"len", "range", "reversed", "super", "type", "values", "vars", "zip"}
_STORES = {"add", "append", "appendleft", "clear", "discard", "insert", "pop", "popitem", "popleft", "setdefault"}
_ATTRIBUTE_FUNCTIONS = {"getattr": False, "hasattr": False, "setattr": True, "delattr": True}
_CONTAINERS = (list, dict, set, collections.deque)
_VALUES = frozenset([type(None), bool, int, float, complex, str, bytes, range, slice])
_HOLD_NO_DATA = (type, ModuleType, FunctionType, CodeType, FrameType, np.generic, np.dtype, np.ufunc)
_BUFFERS = (np.ndarray, bytearray, memoryview)
# A call whose arguments lead to more objects than this may touch everything.
_MOST_OBJECTS = 1000

# Instructions that only move references about, by how their names begin.
_HARMLESS = re.compile(
    r"LOAD_(FAST|CONST|SMALL|COMMON|CLOSURE|ASSERTION|BUILD|LOCALS)|STORE_FAST|DELETE_FAST|POP_(TOP|EXCEPT|ITER)|COPY"
    r"|SWAP|JUMP_(FORWARD|BACKWARD)|POP_JUMP\w*NONE|NOP|NOT_TAKEN|RESUME|PUSH_|BUILD_|RETURN_|YIELD_|KW_NAMES|IS_OP"
    r"|MAKE_|SET_FUNCTION|END_(FOR|SEND)|RERAISE|RAISE_|CHECK_E|CLEANUP|IMPORT_NAME|LIST_APPEND|SET_ADD|MAP_ADD"
)
# These look at one object, and not inside what it holds.
_SHALLOW = re.compile(
    r"(POP_)?JUMP\w*_IF_|TO_BOOL|UNARY_NOT|GET_|UNPACK_|BEFORE_|LOAD_SPECIAL|\w+_(EXTEND|UPDATE|MERGE)"
)
# The others look at all of their last operand, or of as many as this says.
_OPERANDS = {
    "COMPARE_OP": 2,
    "CONTAINS_OP": 2,
    "BINARY_OP": 2,
    "FORMAT_WITH_SPEC": 2,
    "MATCH_KEYS": 2,
    "MATCH_CLASS": 3,
}
_ITEM_OPERANDS = {"BINARY_SUBSCR": 2, "STORE_SUBSCR": 2, "DELETE_SUBSCR": 2, "BINARY_SLICE": 3, "STORE_SLICE": 3}
# Where Python 3.11 has PRECALL, that shows the operands of the CALL after it.
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"


class Footprints:
    """Its ids hold for as long as it lives, since it keeps every object that it has seen."""

    def __init__(self) -> None:
        self.libraries: set[str] = set()
        # What library calls were given. A thread that runs only a library's code may touch any of it.
        self.handed_over: Footprint = {LIBRARY_STATE: True}
        # Keeping an object alive may change what such code does.
        self.has_finalizers = False
        self._kept: dict[int, object] = {}
        # For each buffer: the one thread that has touched it, or None if a library may have its address.
        self._buffers: dict[int, int | None] = {}
        self.thread = 0

    def keep(self, value: object) -> None:
        self._kept[id(value)] = value

    def of_instruction(self, frame: FrameType, instruction: Instruction, before: Footprint) -> Footprint:
        """`before` is the footprint of the frame's previous instruction."""
        name, argument, text, top = instruction
        footprint: Footprint = {}
        if _is_harmless(name):
            pass
        elif name.endswith(("_GLOBAL", "_NAME")):
            self._attribute(footprint, frame.f_globals, text, not name.startswith("LOAD"), frame.f_globals)
        elif name.endswith("DEREF"):
            self._touch(footprint, objects_in(frame, argument, argument + 1)[0], not name.startswith("LOAD"))
        elif name.endswith("_ATTR") or name in ("LOAD_METHOD", "IMPORT_FROM"):
            (owner,) = objects_in(frame, top - 1, top)
            self._attribute(footprint, owner, text, name.startswith(("STORE", "DELETE")), _variables_of(owner))
        elif name in (_CALL, "CALL_KW"):
            return self.of_call(*_callee_first(objects_in(frame, top - argument - 2 - (name == "CALL_KW"), top)))
        elif name == "CALL_FUNCTION_EX":
            count = 3 + (argument & 1) if sys.version_info < (3, 14) else 4
            function, unpacked = _callee_first(objects_in(frame, top - count, top))
            self._reach(footprint, unpacked, False, only_iterators=True)
            return merged(footprint, self.of_call(function, gc.get_referents(*unpacked)))
        elif name in _ITEM_OPERANDS or text == "[]":
            container, *keys = objects_in(frame, top - _ITEM_OPERANDS.get(name, 2), top)
            is_store = name.startswith("STORE")
            self._touch(
                footprint, container, is_store or name == "DELETE_SUBSCR" or hasattr(type(container), "__missing__")
            )
            if is_store and (name == "STORE_SLICE" or isinstance(container, _BUFFERS) or type(keys[0]) is slice):
                keys += objects_in(frame, top - _ITEM_OPERANDS[name] - 1, top - _ITEM_OPERANDS[name])
            self._reach(footprint, keys, False)
        elif name == "CALL":
            return before
        else:
            self._operate(footprint, name, text, frame, top)
        return footprint

    def _operate(self, footprint: Footprint, name: str, text: str, frame: FrameType, top: int) -> None:
        count = 2 if name == "SEND" or (name == "FORMAT_VALUE" and "format" in text) else _OPERANDS.get(name, 1)
        operands = objects_in(frame, top - count, top)
        if name == "BINARY_OP" and text.endswith("="):
            self._touch(footprint, operands[0], True)
        is_lookup = name == "CONTAINS_OP" and isinstance(operands[1], dict | set | frozenset)
        self._reach(footprint, operands, False, is_lookup or name in ("FOR_ITER", "SEND") or bool(_SHALLOW.match(name)))

    def of_call(self, function: Any, arguments: Sequence[Any]) -> Footprint:
        """Nothing for a function in Python, since its own frame is seen."""
        while isinstance(function, MethodType | functools.partial):
            if isinstance(function, MethodType):
                function, arguments = function.__func__, [function.__self__, *arguments]
            else:
                function, arguments = function.func, [*function.args, *arguments, *function.keywords.values()]
        footprint: Footprint = {}
        if _runs_python(function):
            return footprint
        owner = function.__self__ if isinstance(function, BuiltinFunctionType | MethodWrapperType) else None
        if owner is not None and not isinstance(owner, ModuleType):
            arguments = [owner, *arguments]
        module, name = _module_of(function, owner), getattr(function, "__name__", "")
        if not _is_stateless(module, name):
            return self.of_library_call(module, name, [function, *arguments])
        is_built_in = _package(module) in ("builtins", "collections", "math")
        if is_built_in and name in _ATTRIBUTE_FUNCTIONS and len(arguments) > 1 and type(arguments[1]) is str:
            self._attribute(
                footprint, arguments[0], arguments[1], _ATTRIBUTE_FUNCTIONS[name], _variables_of(arguments[0])
            )
        elif is_built_in and name in _LOOKS:
            self._reach(footprint, arguments, False, only_iterators=True)
        elif is_built_in and name in _STORES and arguments and isinstance(arguments[0], _CONTAINERS):
            self._touch(footprint, arguments[0], True)
        elif is_built_in and (isinstance(function, type) or isinstance(owner, ModuleType)):
            self._reach(footprint, arguments, False)
        else:
            return self.of_library_call(module, name, [function, *arguments])
        return footprint

    def of_library_call(self, module: str, name: str, arguments: Iterable[Any]) -> Footprint:
        footprint: Footprint = {}
        # These only ask what kind of object it is.
        if _package(module) not in ("abc", "inspect", "typing"):
            self._reach(footprint, arguments, True)
            self.handed_over |= footprint
            self.note_library(module, name, footprint)
        return footprint

    def note_library(self, module: str, name: str, footprint: Footprint) -> None:
        package = _package(module)
        if package not in sys.stdlib_module_names and not _is_ours_or_users(module):
            self.libraries.add(package)
        if not _is_stateless(module, name):
            footprint[LIBRARY_STATE] = True

    def of_reading(self, value: Any) -> Footprint:
        footprint: Footprint = {}
        self._reach(footprint, [value], False)
        return footprint

    def _attribute(self, footprint: Footprint, owner: Any, name: str, writes: bool, variables: Any) -> None:
        """An object's variables are a dictionary that may also be reached by itself."""
        if type(owner) in _VALUES:
            return
        holders = [owner] if variables is None else [owner, variables]
        if not writes:
            holders += (owner if isinstance(owner, type) else type(owner)).__mro__[:-1]
        for holder in holders:
            self._kept[id(holder)] = holder
            footprint[id(holder), name] = writes
        value = variables.get(name) if type(variables) is dict else None
        if isinstance(value, _BUFFERS):
            self._buffers[id(_memory_of(value))] = None

    def _touch(self, footprint: Footprint, value: Any, writes: bool) -> None:
        kind: Any = type(value)
        if kind in _VALUES or kind is tuple or issubclass(kind, _HOLD_NO_DATA) or _is_ours(kind):
            return
        if issubclass(kind, _BUFFERS):
            value = _memory_of(value)
            if self._buffers.setdefault(id(value), self.thread) != self.thread:
                self._buffers[id(value)] = None
                footprint.setdefault(LIBRARY_STATE, False)
        elif _is_of_a_library(kind):
            footprint[LIBRARY_STATE] = True
        self.has_finalizers |= isinstance(getattr(kind, "__del__", None), FunctionType) and not _is_of_a_library(kind)
        self._kept[id(value)] = value
        key = id(value), WHOLE
        footprint[key] = writes or hasattr(kind, "__next__") or footprint.get(key, False)

    def _reach(self, footprint: Footprint, roots: Iterable[Any], writes: bool, only_iterators: bool = False) -> None:
        """Touches the roots and all that they lead to. With `only_iterators`, only what iterators among them read."""
        waiting, seen = [(root, writes) for root in roots], set()
        while waiting:
            value, is_written = waiting.pop()
            kind: Any = type(value)
            if kind in _VALUES or id(value) in seen or issubclass(kind, _HOLD_NO_DATA) or _is_ours(kind):
                continue
            seen.add(id(value))
            if len(seen) > _MOST_OBJECTS:
                footprint[EVERYTHING] = True
                return
            if kind is BuiltinFunctionType:
                # Whoever is given it may call it.
                if not _is_stateless(_module_of(value, value.__self__), value.__name__):
                    footprint[LIBRARY_STATE] = True
                waiting.append((value.__self__, True))
                continue
            self._touch(footprint, value, is_written)
            is_view = kind.__name__.startswith(("dict_", "odict_")) or hasattr(kind, "__next__")
            if is_view or not only_iterators:
                # Asking for the variables makes an object keep them in a dictionary, which then has an id.
                inside = [_variables_of(value), *gc.get_referents(value)]
                waiting += [(each, is_written) for each in inside if type(each) not in _VALUES]


def merged(one: Footprint, other: Footprint) -> Footprint:
    for key, writes in other.items():
        if writes or key not in one:
            one[key] = writes
    return one


@functools.cache
def _is_harmless(name: str) -> bool:
    return bool(_HARMLESS.match(name))


def _callee_first(operands: list[Any]) -> tuple[Any, list[Any]]:
    """One of the first two slots is empty unless a method is called. Which one depends on the version of Python."""
    first, second, *arguments = operands
    return (second, arguments) if first is None else (first, arguments if second is None else [second, *arguments])


def _runs_python(function: Any) -> bool:
    if isinstance(function, type):
        return all(_is_ours_or_users(base.__module__) for base in function.__mro__[:-1])
    return isinstance(function, FunctionType) or isinstance(type(function).__call__, FunctionType)


def _variables_of(owner: Any) -> Any:
    with contextlib.suppress(AttributeError):
        return None if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
    return None


def _memory_of(buffer: Any) -> Any:
    while True:
        base = buffer.base if isinstance(buffer, np.ndarray) else buffer.obj if type(buffer) is memoryview else None
        if base is None:
            return buffer
        buffer = base


def _module_of(function: Any, owner: Any) -> str:
    if isinstance(function, type):
        return next(base.__module__ for base in function.__mro__ if not _is_ours_or_users(base.__module__))
    kind = getattr(function, "__objclass__", None) or (owner if isinstance(owner, type) else type(owner or function))
    return str(getattr(function, "__module__", None) or kind.__module__)


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")


@functools.cache
def _is_stateless(module: str, name: str) -> bool:
    if _is_ours_or_users(module):
        return True
    return _package(module) in _STATELESS and "random" not in module and not _REACHES_OUTSIDE.fullmatch(name)


@functools.cache
def _is_ours_or_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return _package(module) == "ortstress" or (file is not None and world.label_of(file) is not None)


@functools.cache
def _is_ours(kind: type) -> bool:
    """The scheduler's own objects, such as its locks, say for themselves what is done with them."""
    return all(str(base.__module__).startswith("ortstress.") for base in kind.__mro__[:-1]) and kind is not object


@functools.cache
def _is_of_a_library(kind: type) -> bool:
    return not all(_is_stateless(str(base.__module__), "") for base in kind.__mro__)
