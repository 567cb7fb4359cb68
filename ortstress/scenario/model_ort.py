"""Outlines a model in ORT's own format as an ONNX one: its signature, its nodes and its small constants."""

import functools
import importlib
import importlib.util
import struct
import sys
from pathlib import Path
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from ortstress.errors import BadInput, CannotRun

_READERS = "ort_flatbuffers_py"
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_SIZE, _NAME = 1, 2
# Of a larger constant only the shape matters.
_MOST_CONSTANT_BYTES = 64


def is_ort_format(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def outline_of(path: Path) -> ModelProto:
    if path.suffix.lower() != ".ort":
        raise BadInput(f"{path} is in ORT's own format, which ORT knows by the name. Rename it to end in .ort.")
    try:
        session = _reader("InferenceSession").GetRootAs(path.read_bytes(), 0)
        return ModelProto(graph=_graph(session.Model().Graph()))
    except (struct.error, IndexError, TypeError, AttributeError, KeyError, ValueError) as error:
        raise BadInput(f"{path} is a damaged .ort model. If it came from a download, fetch it again.") from error


@functools.cache
def _reader(name: str) -> Any:
    """ORT's wheel has the format's readers. They are loaded by path, since importing it would load ORT."""
    if _READERS not in sys.modules:
        wheel = importlib.util.find_spec("onnxruntime")
        if wheel is None or wheel.origin is None:
            raise CannotRun("reading a .ort model needs onnxruntime beside ortstress. Install it.")
        home = Path(wheel.origin).parent / "tools" / "ort_format_model" / _READERS
        spec = importlib.util.spec_from_file_location(_READERS, home / "__init__.py")
        assert spec is not None
        sys.modules[_READERS] = importlib.util.module_from_spec(spec)
    return getattr(importlib.import_module(f"{_READERS}.fbs.{name}"), name)


def _each(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _graph(graph: Any) -> GraphProto:
    types = {value.Name(): value.Type() for value in _each(graph, "NodeArgs")}
    inputs, outputs = (
        [helper.make_value_info(name.decode(), _type(types[name])) for name in _each(graph, field)]
        for field in ("Inputs", "Outputs")
    )
    nodes = [_node(node) for node in _each(graph, "Nodes")]
    return helper.make_graph(nodes, "", inputs, outputs, [_tensor(each) for each in _each(graph, "Initializers")])


def _node(node: Any) -> NodeProto:
    inputs, outputs = ([name.decode() for name in _each(node, field)] for field in ("Inputs", "Outputs"))
    made = helper.make_node(node.OpType().decode(), inputs, outputs, (node.Name() or b"").decode())
    for attribute in _each(node, "Attributes"):
        if attribute.Type() == AttributeProto.INT:
            made.attribute.append(helper.make_attribute(attribute.Name().decode(), attribute.I()))
        elif attribute.Type() == AttributeProto.STRING:
            made.attribute.append(helper.make_attribute(attribute.Name().decode(), attribute.S() or b""))
        elif attribute.Type() == AttributeProto.GRAPH:
            made.attribute.append(helper.make_attribute(attribute.Name().decode(), _graph(attribute.G())))
    return made


def _tensor(tensor: Any) -> TensorProto:
    made = TensorProto(name=tensor.Name().decode(), dims=_each(tensor, "Dims"), data_type=tensor.DataType())
    if tensor.RawDataLength() <= _MOST_CONSTANT_BYTES:
        made.raw_data = bytes(_each(tensor, "RawData"))
    return made


def _type(info: Any) -> TypeProto:
    kind = info.ValueType() if info else 0
    if kind not in (_TENSOR, _SEQUENCE, _MAP):
        return TypeProto()
    value = _reader({_TENSOR: "TensorTypeAndShape", _SEQUENCE: "SequenceType", _MAP: "MapType"}[kind])()
    value.Init(info.Value().Bytes, info.Value().Pos)
    if kind == _SEQUENCE:
        return helper.make_sequence_type_proto(_type(value.ElemType()))
    if kind == _MAP:
        return helper.make_map_type_proto(value.KeyType(), _type(value.ValueType()))
    shape = None if value.Shape() is None else [_size(dim.Value()) for dim in _each(value.Shape(), "Dim")]
    return helper.make_tensor_type_proto(value.ElemType(), shape)


def _size(dim: Any) -> int | str | None:
    kind = dim.DimType() if dim else 0
    if kind == _SIZE:
        return int(dim.DimValue())
    return dim.DimParam().decode() if kind == _NAME else None
