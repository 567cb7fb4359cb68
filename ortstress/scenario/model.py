"""What ortstress needs to know about a model, read with onnx and without ORT."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from ortstress.errors import BadInput

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})


@dataclass(frozen=True)
class TensorInfo:
    # 0 for what is not a tensor.
    element_type: int
    # A size, or a symbolic name ("" if it has none). None if even the rank is unknown.
    shape: tuple[int | str, ...] | None
    # What its consumers say about it: the rows of a table that it indexes, the channels of a Conv.
    table_rows: int | None = None
    channels: int | None = None


@dataclass(frozen=True)
class ModelInfo:
    path: Path
    inputs: dict[str, TensorInfo]
    output_types: dict[str, int]
    random_outputs: tuple[str, ...]
    # "If node 'name'", at any depth.
    control_flow: tuple[str, ...]
    node_names: frozenset[str]
    # Relative to the model.
    external_files: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in [self.path, *(self.path.parent / n for n in self.external_files)])


def inspect_model(path: Path) -> ModelInfo:
    status = path.stat()
    return _inspect(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=64)
def _inspect(path: Path, *version: int) -> ModelInfo:
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (DecodeError, OSError, ValueError):
        model = ModelProto()
    if not model.graph.output:
        raise BadInput(f"{path} is not an ONNX model. If it came from Git LFS or a download, fetch it again.")
    graph = model.graph
    nodes = list(_all_nodes([*graph.node, *(node for function in model.functions for node in function.node)]))
    constants = {tensor.name for tensor in graph.initializer} | {s.values.name for s in graph.sparse_initializer}
    external = _external_files(graph, nodes)
    for name in external:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path.parent / name).is_file():
            raise BadInput(f"{path} keeps its weights in '{name}', which is not beside it. Put that file there.")
    return ModelInfo(
        path=path,
        inputs={value.name: _describe(value, graph) for value in graph.input if value.name not in constants},
        output_types={value.name: value.type.tensor_type.elem_type for value in graph.output},
        random_outputs=_random_outputs(model),
        control_flow=tuple(
            f"{node.op_type} node '{node.name or node.output[0]}'" for node in nodes if node.op_type in _CONTROL_FLOW
        ),
        node_names=frozenset(node.name for node in nodes),
        external_files=external,
    )


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _all_nodes(graph.node)


def _external_files(graph: GraphProto, nodes: list[NodeProto]) -> tuple[str, ...]:
    graphs = [graph, *(inner for node in nodes for inner in _subgraphs(node))]
    tensors = [t for each in graphs for t in each.initializer] + [a.t for node in nodes for a in node.attribute]
    return tuple(sorted({entry.value for t in tensors for entry in t.external_data if entry.key == "location"}))


def _describe(value: ValueInfoProto, graph: GraphProto) -> TensorInfo:
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    dims = kind.tensor_type.shape.dim
    shape = tuple(d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in dims)
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    aliases, rows, channels = {value.name}, [], None
    for node in graph.node:
        inputs, attributes = list(node.input), {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("Cast", "Identity", "Reshape") and inputs[0] in aliases:
            aliases.update(node.output)
        elif node.op_type == "Gather" and inputs[1] in aliases and weights.get(inputs[0]):
            rows.append(weights[inputs[0]][attributes.get("axis", 0)])
        elif node.op_type == "Conv" and inputs[0] in aliases and inputs[1] in weights:
            channels = weights[inputs[1]][1] * attributes.get("group", 1)
    known_shape = shape if kind.tensor_type.HasField("shape") else None
    return TensorInfo(kind.tensor_type.elem_type, known_shape, min(rows, default=None), channels)


def _random_outputs(model: ModelProto) -> tuple[str, ...]:
    """A coin toss can agree with itself a few times over, so sampling alone would miss it."""
    random_ops = set(_RANDOM)
    for _ in model.functions:
        random_ops |= {f.name for f in model.functions if any(n.op_type in random_ops for n in _all_nodes(f.node))}
    tainted: set[str] = set()
    for node in model.graph.node:
        if any(n.op_type in random_ops or not tainted.isdisjoint(n.input) for n in _all_nodes([node])):
            tainted.update(filter(None, node.output))
    return tuple(value.name for value in model.graph.output if value.name in tainted)
