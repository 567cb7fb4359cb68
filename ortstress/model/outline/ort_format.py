"""Walks the FlatBuffers of a model in ORT's own format. The slot numbers are those of its schema, ort.fbs."""

import os
import struct
from typing import IO

from ortstress.model.outline.parts import BOOL, MAX_TEXT_BYTES, Graph, Node, Outline, Tensor

_MODEL_OF_SESSION, _GRAPH_OF_MODEL = 1, 7
_OFFSET_BYTES = 4


class _Graph:
    INITIALIZERS, NODES, INPUTS = 0, 2, 5


class _Node:
    DOMAIN, OP_TYPE, INPUTS, OUTPUTS, ATTRIBUTES = 2, 5, 8, 9, 10


class _Attribute:
    NAME, INT, STRING, GRAPH, GRAPHS = 0, 4, 5, 7, 12


class _Tensor:
    NAME, TYPE, RAW_DATA = 0, 3, 4


def is_ort_header(start: bytes) -> bool:
    return start[4:8] == b"ORTM"


class OrtReader:
    """Tables, strings and lists are given by their place in the file, and 0 is one that is absent.

    A damaged file raises ValueError. The format keeps every tensor inside it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def outline(self) -> Outline:
        model = self._child(self._number("<I", 0), _MODEL_OF_SESSION)
        return Outline(self._graph(self._child(model, _GRAPH_OF_MODEL)))

    def _graph(self, table: int) -> Graph:
        return Graph(
            [self._text(each) for each in self._list(table, _Graph.INPUTS)],
            [self._node(each) for each in self._list(table, _Graph.NODES)],
            [self._tensor(each) for each in self._list(table, _Graph.INITIALIZERS)],
        )

    def _node(self, table: int) -> Node:
        node = Node(
            self._text(self._child(table, _Node.DOMAIN)),
            self._text(self._child(table, _Node.OP_TYPE)),
            [self._text(each) for each in self._list(table, _Node.INPUTS)],
            [self._text(each) for each in self._list(table, _Node.OUTPUTS)],
        )
        for attribute in self._list(table, _Node.ATTRIBUTES):
            name = self._text(self._child(attribute, _Attribute.NAME))
            node.numbers[name] = self._scalar("<q", attribute, _Attribute.INT)
            if text := self._text(self._child(attribute, _Attribute.STRING)):
                node.texts[name] = text
            graphs = [self._child(attribute, _Attribute.GRAPH), *self._list(attribute, _Attribute.GRAPHS)]
            node.graphs += [self._graph(each) for each in graphs if each]
        return node

    def _tensor(self, table: int) -> Tensor:
        is_bool = self._scalar("<i", table, _Tensor.TYPE) == BOOL
        is_false = is_bool and self._text(self._child(table, _Tensor.RAW_DATA)) == "\0"
        return Tensor(self._text(self._child(table, _Tensor.NAME)), is_false=is_false)

    def _field(self, table: int, slot: int) -> int:
        slots = table - self._number("<i", table)
        entry = 4 + 2 * slot
        offset = self._number("<H", slots + entry) if entry < self._number("<H", slots) else 0
        return offset and table + offset

    def _scalar(self, layout: str, table: int, slot: int) -> int:
        field = self._field(table, slot)
        return field and self._number(layout, field)

    def _child(self, table: int, slot: int) -> int:
        field = self._field(table, slot)
        return field and field + self._number("<I", field)

    def _list(self, table: int, slot: int) -> list[int]:
        start = self._child(table, slot)
        count = start and self._number("<I", start)
        entries = range(start + _OFFSET_BYTES, start + _OFFSET_BYTES * (count + 1), _OFFSET_BYTES)
        return [entry + self._number("<I", entry) for entry in entries]

    def _text(self, start: int) -> str:
        size = start and self._number("<I", start)
        return os.fsdecode(self._file.read(size)) if size <= MAX_TEXT_BYTES else ""

    def _number(self, layout: str, at: int) -> int:
        try:
            self._file.seek(at)
            return int(struct.unpack(layout, self._file.read(struct.calcsize(layout)))[0])
        except (OSError, struct.error) as error:
            raise ValueError("an offset leads out of the file") from error
