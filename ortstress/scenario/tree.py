"""YAML as a tree of text that knows its own lines. Types are the schema's business, not YAML's."""

import codecs
import contextlib
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ortstress.errors import BadInput
from ortstress.scenario import limits

NEEDS_MAPPING = "a scenario is a mapping with `sessions` and `actors`: see docs/reference.md."
_NULLS = ("", "~", "null", "Null", "NULL")
# ruamel reads all of YAML 1.2 and explains mistakes well, but takes half a second over this much. libyaml is quick.
_LONG_TEXT = 32 << 10
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    # "file:line", or the option that set it.
    place: str
    # A scalar in quotes is text, whatever it looks like.
    quoted: bool = False

    def fail(self, key: str, problem: str) -> NoReturn:
        raise BadInput(f"{self.place}: {key}: {problem}" if key else f"{self.place}: {problem}")

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value


def sniff_encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if len(head) >= 2 and (head[0] == 0) != (head[1] == 0):
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_tree(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > limits.FILE_BYTES:
        raise BadInput(f"{path}: a scenario may be {limits.FILE_BYTES >> 20} MiB at most. Use `repeat` and `file`.")
    try:
        text = data.decode(sniff_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from error
    return parse_tree(text, str(path), is_file=True)


def parse_tree(text: str, source: str, is_file: bool = False) -> Node:
    text = io.StringIO(text, newline=None).read().rstrip("\x1a")
    plain = _with_plain_spaces(text)
    if len(plain) > _LONG_TEXT:
        import yaml

        if yaml.__with_libyaml__:
            with contextlib.suppress(yaml.YAMLError, UnicodeError):
                return _Builder(source, is_file).build(yaml.parse(plain, yaml.CBaseLoader))
    builder = _Builder(source, is_file)
    try:
        return builder.build(YAML(typ="safe", pure=True).parse(plain))
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise BadInput(f"{builder.place(mark.line)}: {_syntax_advice(text, mark.line, error)}") from error
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise BadInput(f"{source}: this is not YAML text: {' '.join(str(error).split())}") from error


def _with_plain_spaces(text: str) -> str:
    """The parser refuses the tabs that YAML allows after a colon, and pasted text brings no-break spaces."""
    lines = []
    for line in text.split("\n"):
        if '"' not in line and "'" not in line:
            line = line.replace("\xa0", " ")
        body = line.lstrip(" \t")
        if not body or body.startswith("#"):
            line = line.replace("\t", " ")
        elif "\t" in body and '"' not in body and "'" not in body:
            line = line[: -len(body)] + body.replace("\t", " ")
        lines.append(line)
    return "\n".join(lines)


def _syntax_advice(text: str, line: int, error: MarkedYAMLError) -> str:
    content = "".join(text.split("\n")[line : line + 1])
    if "\t" in content:
        return "this line has a tab, which YAML does not allow there. Use spaces."
    if content.startswith("```"):
        return "this line is a Markdown code fence. Remove it, and the one at the end."
    if "\xa0" in content:
        return "this line has a no-break space, as pasted text often does. Use plain spaces."
    began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"not valid YAML: {error.problem}{began}. Check the indentation, brackets and quotes."


@dataclass
class _Open:
    is_mapping: bool
    place: str
    anchor: str | None
    values_before: int
    items: list[Node]


class _Builder:
    """Works from parser events, so that the limits apply before anything is expanded."""

    def __init__(self, source: str, is_file: bool) -> None:
        self._source = source
        self._is_file = is_file
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0
        self._values_from_aliases = 0
        self._documents: list[Node] = []

    def place(self, line: int) -> str:
        return f"{self._source}:{line + 1}" if self._is_file else self._source

    def build(self, events: Iterable[Any]) -> Node:
        for event in events:
            self._take(event)
        documents = [node for node in self._documents if node.value is not None]
        if len(documents) > 1:
            documents[1].fail("", "a second YAML document begins here. Keep one scenario in a file.")
        return documents[0] if documents else Node(None, self.place(0))

    def _take(self, event: Any) -> None:
        # By name, since each parser has classes of its own.
        place, kind = self.place(event.start_mark.line), type(event).__name__
        if kind == "ScalarEvent":
            self._values += 1
            is_null = not event.style and event.value in _NULLS
            self._add(Node(None if is_null else event.value, place, bool(event.style)), event.anchor, 1)
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            if self._is_file and not self._open and kind == "SequenceStartEvent":
                raise BadInput(f"{place}: this is a list, and {NEEDS_MAPPING}")
            if len(self._open) == limits.NESTING:
                raise BadInput(f"{place}: nested more than {limits.NESTING} deep. No scenario key needs that.")
            self._open.append(_Open(kind == "MappingStartEvent", place, event.anchor, self._values, []))
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            done = self._open.pop()
            node = Node(_mapping(done.items) if done.is_mapping else done.items, done.place)
            self._values += 1
            self._add(node, done.anchor, self._values - done.values_before)
        elif kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise BadInput(f"{place}: *{event.anchor} has no finished &{event.anchor} above it.")
            node, size = self._anchors[event.anchor]
            self._values += size
            self._values_from_aliases += size
            self._add(node, None, size)
        if self._values > limits.VALUES:
            cause = "aliases expand to" if 2 * self._values_from_aliases > self._values else "the scenario has"
            remedy = "Use `repeat` for steps, and `file` or `samples` for data."
            raise BadInput(f"{place}: {cause} over {limits.VALUES:,} values, which is the limit. {remedy}")

    def _add(self, node: Node, anchor: str | None, size: int) -> None:
        if anchor:
            self._anchors[anchor] = (node, size)
        (self._open[-1].items if self._open else self._documents).append(node)


def _mapping(items: list[Node]) -> dict[str, Node]:
    parents: list[dict[str, Node]] = []
    own: dict[str, Node] = {}
    for key, item in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            key.fail("", "a key must be a name.")
        if key.value == "<<":
            for parent in item.value if isinstance(item.value, list) else [item]:
                if not isinstance(parent.value, dict):
                    key.fail("<<", "only mappings can be merged.")
                parents.append(parent.value)
        elif key.value in own:
            key.fail(key.value, f"given twice; the first is at {own[key.value].place}. Keep one.")
        else:
            own[key.value] = Node(item.value, key.place, item.quoted)
    return {name: node for entries in [*reversed(parents), own] for name, node in entries.items()}
