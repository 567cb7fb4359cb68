"""JSON to dataclasses without msgspec, which a worker's interpreter may lack."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def revive(kind: type[T], data: Any) -> T:
    return cast(T, _reviver(cast(Any, kind))(data))


def _same(data: Any) -> Any:
    return data


@functools.cache
def _reviver(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        present = _reviver(arguments[0])
        return _same if present is _same else lambda data: None if data is None else present(data)
    if origin is tuple:
        item = _reviver(arguments[0])
        return lambda data: tuple(map(item, data))
    if origin is dict and dataclasses.is_dataclass(arguments[1]):
        value = _reviver(cast(Any, arguments[1]))
        return lambda data: {key: value(entry) for key, entry in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        revivers = {name: _reviver(hint) for name, hint in get_type_hints(kind).items()}
        nested = [(name, reviver) for name, reviver in revivers.items() if reviver is not _same]
        return lambda data: kind(**(data | {name: make(data[name]) for name, make in nested if name in data}))
    return _same
