"""Reads a model with all its external data in it, so that a cut can be saved anywhere."""

from collections.abc import Iterator
from pathlib import Path

from onnx import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto

from ortstress.scenario.model import load_model, nodes_of
from ortstress.scenario.model_graph import subgraphs


def load_whole(path: Path) -> ModelProto:
    """`onnx.load` leaves out the data of sparse tensors, and of a function's defaults."""
    model = load_model(path)
    attributes = [attribute for node in nodes_of(model) for attribute in node.attribute]
    attributes += [default for function in model.functions for default in function.attribute_proto]
    graphs = [model.graph, *(graph for node in nodes_of(model) for graph in subgraphs(node))]
    for tensor in _tensors(graphs, attributes):
        if tensor.data_location == TensorProto.EXTERNAL:
            _take_in(tensor, path.parent)
    return model


def _tensors(graphs: list[GraphProto], attributes: list[AttributeProto]) -> Iterator[TensorProto]:
    sparse: list[SparseTensorProto] = []
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for each in sparse:
        yield from (each.values, each.indices)


def _take_in(tensor: TensorProto, folder: Path) -> None:
    where = {entry.key: entry.value for entry in tensor.external_data}
    with (folder / where["location"]).open("rb") as file:
        file.seek(int(where.get("offset") or 0))
        tensor.raw_data = file.read(int(where.get("length") or 0) or None)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
