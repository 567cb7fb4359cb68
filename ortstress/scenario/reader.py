"""Reads a tree as a type of the schema, forgiving spelling and naming the place of each mistake."""

import dataclasses
import functools
import math
import re
import types
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

import msgspec

from ortstress.errors import suggest
from ortstress.model.steps import STEPS, Action, SendRequest
from ortstress.scenario import schema
from ortstress.scenario.apps import request_settings
from ortstress.scenario.tree import Node

T = TypeVar("T")
TRUE, FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_UNITS = {
    name: seconds
    for names, seconds in (
        ("us µs μs", 1e-6),
        ("ms msec millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hour hours", 3600.0),
    )
    for name in names.split()
}
_LONGEST_SECONDS = 366 * 86400


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Equal for the spellings of one name."""
    return re.sub(r"[\s-]", "_", name.strip().lower())


def read(node: Node, kind: type[T], key: str = "") -> T:
    return cast(T, _read(node, kind, key))


def _read(node: Node, kind: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _within(node, _read(node, arguments[0], key), arguments[1], key)
    if origin in (Union, types.UnionType):
        if node.value is None and types.NoneType in arguments:
            return None
        # Of a list and a section, a mapping is the section.
        is_section = isinstance(node.value, dict) and arguments[1] is not types.NoneType
        return _read(node, arguments[1] if is_section else arguments[0], key)
    if kind is Any:
        return _literal(node)
    if origin is list:
        return [_read(item, arguments[0], f"{key}[{index}]") for index, item in enumerate(_items(node))]
    if origin is dict:
        return {name: _read(item, arguments[1], f"{key}.{name}") for name, item in _entries(node, key).items()}
    if kind is schema.Step:
        return _step(node, key)
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct | Action):
        return _section(node, kind, key)
    if not isinstance(node.value, str):
        found = {types.NoneType: "nothing", list: "a list", dict: "a mapping"}[type(node.value)]
        node.fail(key, f"needs a single value, and has {found}.")
    if origin is Literal:
        return _choose(node, node.value, arguments, key, "value")
    return node.value if kind is str else _SCALARS[kind](node, node.value.strip(), key)


def _literal(node: Node) -> Any:
    """A value for the user's code, where no schema gives the type: YAML's own rules decide."""
    if isinstance(node.value, list):
        return [_literal(item) for item in node.value]
    if isinstance(node.value, dict):
        return {name: _literal(item) for name, item in node.value.items()}
    if node.value is None or node.quoted:
        return node.value
    if re.fullmatch(r"[-+]?[0-9]{1,18}", node.value):
        return int(node.value)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.?[0-9]+)([eE][-+]?[0-9]+)?", node.value):
        return _SCALARS[float](node, node.value, "args")
    return {"true": True, "false": False}.get(node.value.lower(), node.value)


def _items(node: Node) -> list[Node]:
    """One value stands for a list of one."""
    if node.value is None:
        return []
    return node.value if isinstance(node.value, list) else [node]


def _entries(node: Node, key: str) -> dict[str, Node]:
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        found = "a list" if isinstance(node.value, list) else f"the text {node.value[:40]!r}"
        node.fail(key, f"needs `key: value` entries, with a space after each colon, and has {found}.")
    return node.value


def _choose(node: Node, word: str, valid: Any, key: str, noun: str) -> str:
    for name in valid:
        if fold(name) == fold(word):
            return str(name)
    node.fail(key, f"unknown {noun} '{word}'. {suggest(word, valid)}")


class _Field(NamedTuple):
    name: str
    encode_name: str
    type: Any
    required: bool


@functools.cache
def _fields(kind: Any) -> dict[str, _Field]:
    """By the name that a scenario writes."""
    if issubclass(kind, Action):
        fields = [
            _Field(each.name, each.name, each.type, each.default is each.default_factory is dataclasses.MISSING)
            for each in dataclasses.fields(kind)
        ]
    else:
        fields = [_Field(f.name, f.encode_name, f.type, f.required) for f in msgspec.structs.fields(kind)]
    return {field.encode_name: field for field in fields}


def _section(node: Node, kind: Any, key: str) -> Any:
    fields, values, seen = _fields(kind), {}, set()
    for word, item in _entries(node, key).items():
        inner = f"{key}.{word}" if key else word
        valid = [*fields, "matrix"] if kind is schema.Scenario else fields
        field = fields[_choose(item, word, valid, inner, "key")]
        if field.name in seen:
            item.fail(inner, f"'{field.encode_name}' is given twice. Keep one.")
        seen.add(field.name)
        if item.value is not None or field.required:
            values[field.name] = _read(item, field.type, inner)
    for name, field in fields.items():
        if field.required and field.name not in values:
            node.fail(key, f"the key '{name}' is missing. Add it.")
    return kind(**values)


def _step(node: Node, key: str) -> dict[str, Any]:
    entries = {node.value: Node(None, node.place)} if isinstance(node.value, str) else _entries(node, key)
    if len(entries) != 1:
        node.fail(key, "a step is one name, or one name with settings, as in `run` or `{sleep: 2ms}`.")
    ((word, settings),) = entries.items()
    name = _choose(node, word, STEPS, key, "step")
    kind: Any = STEPS[name]
    fields = _fields(kind)
    # A bare value is the step's only setting, or its only required one.
    meant = [name for name, field in fields.items() if field.required] or list(fields)
    if isinstance(settings.value, str) and kind is SendRequest:
        settings = request_settings(settings, f"{key}.{name}")
    elif isinstance(settings.value, str) and len(meant) == 1:
        settings = Node({meant[0]: settings}, settings.place)
    return {name: _section(settings, kind, f"{key}.{name}")}


def _within(node: Node, value: Any, bounds: msgspec.Meta, key: str) -> Any:
    if bounds.min_length and len(value) < bounds.min_length:
        node.fail(key, "is empty. Add at least one entry.")
    if bounds.ge is not None and value < bounds.ge:
        node.fail(key, f"{value} is too small. The least is {bounds.ge}.")
    if bounds.gt is not None and value <= bounds.gt:
        node.fail(key, f"{value} is too small. It must be above {bounds.gt}.")
    if bounds.le is not None and value > bounds.le:
        node.fail(key, f"{value} is too large. The limit is {bounds.le:,}.")
    return value


def _boolean(node: Node, text: str, key: str) -> bool:
    if text.lower() not in TRUE + FALSE:
        node.fail(key, f"'{text}' is neither true nor false.")
    return text.lower() in TRUE


def _decimal(node: Node, text: str, key: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        node.fail(key, f"'{text}' is not a number. Write digits, with a point for decimals and no commas.")
    if not number.is_finite() or not math.isfinite(float(number)):
        node.fail(key, f"'{text}' is not a finite number.")
    return number


def _integer(node: Node, text: str, key: str) -> int:
    number = _decimal(node, text, key)
    if number != number.to_integral_value() or abs(number) >= 1 << 63:
        node.fail(key, f"'{text}' is not a whole number of at most 18 digits.")
    return int(number)


def _seconds(node: Node, text: str, key: str) -> float:
    found = re.fullmatch(r"(.*?[\d.])\s*([^\d\s.]*)", text.lower(), re.DOTALL)
    if found is None or (found[2] or "s") not in _UNITS:
        node.fail(key, f"'{text}' is not a duration. Write a number and a unit: 500us, 2ms, 20s, 5m or 1h.")
    seconds = float(_decimal(node, found[1], key)) * _UNITS[found[2] or "s"]
    if not 0 <= seconds <= _LONGEST_SECONDS:
        node.fail(key, f"'{text}' must be from zero to a year.")
    return seconds


_SCALARS: dict[Any, Any] = {
    bool: _boolean,
    int: _integer,
    float: lambda node, text, key: float(_decimal(node, text, key)),
    schema.Seconds: _seconds,
}
