"""Walks an ONNX file's protobuf, and seeks past the weights. The field numbers are those of onnx.proto."""

import os
from collections.abc import Iterator
from typing import IO

from ortstress.model.outline.parts import BOOL, MAX_TEXT_BYTES, Function, Graph, Node, Outline, Tensor

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_NAME_OF_VALUE, _KEY, _VALUE = 1, 1, 2
_EXTERNAL = 1
# Values and indices, in a sparse tensor. Initialization and algorithm, in training_info.
_FIRST_TWO = (1, 2)


class _Model:
    GRAPH, TRAINING_INFO, FUNCTION = 7, 20, 25


class _Function:
    NAME, INPUT, NODE, DOMAIN, DEFAULT = 1, 4, 7, 10, 11


class _Graph:
    NODE, INITIALIZER, INPUT, SPARSE_INITIALIZER = 1, 5, 11, 15


class _Node:
    INPUT, OUTPUT, OP_TYPE, ATTRIBUTE, DOMAIN = 1, 2, 4, 5, 7


class _Tensor:
    TYPE, INT32_DATA, STRINGS, NAME, RAW_DATA, EXTERNAL_DATA, LOCATION = 2, 5, 6, 8, 9, 13, 14


class _Attribute:
    NAME, INT, STRING = 1, 3, 4


_TENSOR_ATTRIBUTES, _GRAPH_ATTRIBUTES, _SPARSE_ATTRIBUTES, _LIST_ATTRIBUTES = (5, 10), (6, 11), (22, 23), (7, 8, 9)


class OnnxReader:
    """Each method reads a message of `size` bytes at the file's position. A damaged one raises ValueError."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def outline(self) -> Outline:
        outline, size = Outline(), self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        for number, value in self._fields(size):
            if number == _Model.GRAPH:
                self._graph(value, outline.graph)
            elif number == _Model.FUNCTION:
                outline.functions.append(self._function(value))
            elif number == _Model.TRAINING_INFO:
                outline.training += [self._graph(part, Graph()) for n, part in self._fields(value) if n in _FIRST_TWO]
        return outline

    def _function(self, size: int) -> Function:
        function, defaults = Function(), Node(op_type="Constant")
        for number, value in self._fields(size):
            if number == _Function.NAME:
                function.name = self._text(value)
            elif number == _Function.DOMAIN:
                function.domain = self._text(value)
            elif number == _Function.INPUT:
                function.body.inputs.append(self._text(value))
            elif number == _Function.NODE:
                function.body.nodes.append(self._node(value))
            elif number == _Function.DEFAULT:
                self._attribute(value, defaults)
        function.body.nodes.append(defaults)
        return function

    def _graph(self, size: int, graph: Graph) -> Graph:
        for number, value in self._fields(size):
            if number == _Graph.NODE:
                graph.nodes.append(self._node(value))
            elif number == _Graph.INITIALIZER:
                graph.initializers.append(self._tensor(value))
            elif number == _Graph.SPARSE_INITIALIZER:
                graph.sparse_parts += self._sparse_tensor(value)
            elif number == _Graph.INPUT:
                graph.inputs += [self._text(part) for n, part in self._fields(value) if n == _NAME_OF_VALUE]
        return graph

    def _node(self, size: int) -> Node:
        node = Node()
        for number, value in self._fields(size):
            if number == _Node.INPUT:
                node.inputs.append(self._text(value))
            elif number == _Node.OUTPUT:
                node.outputs.append(self._text(value))
            elif number == _Node.OP_TYPE:
                node.op_type = self._text(value)
            elif number == _Node.ATTRIBUTE:
                self._attribute(value, node)
            elif number == _Node.DOMAIN:
                node.domain = self._text(value)
        return node

    def _attribute(self, size: int, node: Node) -> None:
        # A number that is left out is 0.
        name, whole_number = "", 0
        for number, value in self._fields(size):
            if number == _Attribute.NAME:
                name = self._text(value)
            elif number == _Attribute.INT:
                whole_number = value
            elif number == _Attribute.STRING and value <= MAX_TEXT_BYTES:
                node.texts[name] = self._text(value)
            elif number in _TENSOR_ATTRIBUTES:
                node.tensors.append(self._tensor(value))
            elif number in _GRAPH_ATTRIBUTES:
                node.graphs.append(self._graph(value, Graph()))
            elif number in _SPARSE_ATTRIBUTES:
                node.tensors += self._sparse_tensor(value)
            elif number in _LIST_ATTRIBUTES:
                return  # a tree ensemble has millions of entries, each a field of its own
        node.numbers[name] = whole_number

    def _sparse_tensor(self, size: int) -> list[Tensor]:
        parts = [self._tensor(value) for number, value in self._fields(size) if number in _FIRST_TWO]
        return [Tensor(location=part.location) for part in parts]

    def _tensor(self, size: int) -> Tensor:
        name, location, is_external, is_bool, is_zero = "", "", False, False, False
        for number, value in self._fields(size):
            if number == _Tensor.NAME:
                name = self._text(value)
            elif number == _Tensor.TYPE:
                is_bool = value == BOOL
            elif number in (_Tensor.RAW_DATA, _Tensor.INT32_DATA):
                is_zero = value == 1 and self._file.read(1) == b"\0"
            elif number == _Tensor.LOCATION:
                is_external = value == _EXTERNAL
            elif number == _Tensor.EXTERNAL_DATA:
                entry = {key: self._text(part) for key, part in self._fields(value)}
                location = entry.get(_VALUE, "") if entry.get(_KEY) == "location" else location
            elif number == _Tensor.STRINGS:
                break  # they are never external, and there may be millions
        return Tensor(name, location if is_external else "", is_bool and is_zero and not is_external)

    def _fields(self, size: int) -> Iterator[tuple[int, int]]:
        """Each field's number, with its value if it is an integer, or else its size. Reading it is optional."""
        file = self._file
        at = file.tell()
        end = at + size
        while at < end:
            number, kind = divmod(self._varint(), 8)
            if kind not in (_VARINT, _SIZED, *_FIXED_BYTES) or not number:
                raise ValueError("not protobuf")
            value = _FIXED_BYTES.get(kind) or self._varint()
            at = file.tell() + (0 if kind == _VARINT else value)
            if at > end:
                raise ValueError("a field is cut off")
            yield number, value
            file.seek(at)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self._file.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number does not end")

    def _text(self, size: int) -> str:
        return os.fsdecode(self._file.read(size))
