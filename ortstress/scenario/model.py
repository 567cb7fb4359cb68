"""Reads a model, with onnx and without ORT."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from ortstress.errors import BadInput
from ortstress.model.outline.parts import Outline
from ortstress.model.outline.reading import read_outline
from ortstress.model.outline.side_files import is_inside, side_files
from ortstress.scenario.model_graph import (
    Uses,
    all_nodes,
    needs_unique_indices,
    noise_inputs,
    random_outputs,
    subgraphs,
)
from ortstress.scenario.model_info import ModelInfo, TensorInfo, Usage
from ortstress.scenario.model_ort import is_ort_format, outline_of

_CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})


@dataclass(frozen=True)
class _Stamp:
    """Changes whenever the file does."""

    path: Path
    version: tuple[int, ...]

    @classmethod
    def of(cls, path: Path) -> "_Stamp":
        status = path.stat()
        return cls(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def inspect_model(path: Path) -> ModelInfo:
    stamp = _Stamp.of(path)
    model = _inspect(stamp)
    outline = _outline(stamp)
    files = side_files(outline, str(path), {}) if outline else {}
    for name, place in files.items():
        if not is_inside(name):
            raise BadInput(
                f"{path} needs '{name}', which is outside its folder. Save the model with that file beside it."
            )
        if not Path(place).is_file():
            raise BadInput(f"{path} needs '{name}', which is not beside it. Put that file there.")
    digest = _hash_of(stamp, *(_Stamp.of(Path(place)) for place in files.values()))
    return dataclasses.replace(model, sha256=digest, external_files=tuple(files))


def load_model(path: Path) -> ModelProto:
    """Without its external data. Of a .ort file, only the outline."""
    try:
        if is_ort_format(path):
            return outline_of(path)
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (DecodeError, OSError, ValueError):
        model = ModelProto()
    if not model.graph.output:
        raise BadInput(f"{path} is not an ONNX model. If it came from Git LFS or a download, fetch it again.")
    return model


def nodes_of(model: ModelProto) -> list[NodeProto]:
    return list(all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]))


@functools.lru_cache(maxsize=8)
def _outline(stamp: _Stamp) -> Outline | None:
    return read_outline(stamp.path)


@functools.lru_cache(maxsize=64)
def _inspect(stamp: _Stamp) -> ModelInfo:
    """All but the side files and the hash, which other files can change."""
    model = load_model(stamp.path)
    graph, nodes = model.graph, nodes_of(model)
    inputs = _inputs(graph)
    return ModelInfo(
        path=stamp.path,
        sha256="",
        is_ort_format=is_ort_format(stamp.path),
        inputs=inputs,
        outputs={value.name: _describe(value, Usage()) for value in graph.output},
        output_types={value.name: value.type.tensor_type.elem_type for value in graph.output},
        optional_outputs=tuple(value.name for value in graph.output if value.type.HasField("optional_type")),
        random_outputs=(random := random_outputs(model)),
        noise_inputs=noise_inputs(graph, inputs) if random else (),
        needs_unique_indices=needs_unique_indices(graph, inputs),
        control_flow=tuple(
            f"{node.op_type} node '{node.name or node.output[0]}'" for node in nodes if node.op_type in _CONTROL_FLOW
        ),
        node_names=frozenset(node.name for node in nodes),
        node_count=len(nodes),
        nodes_in_branches=sum(len(inner.node) for node in nodes for inner in subgraphs(node)),
        external_files=(),
    )


@functools.lru_cache(maxsize=64)
def _hash_of(*stamps: _Stamp) -> str:
    digest = hashlib.sha256()
    for stamp in stamps:
        with stamp.path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _inputs(graph: GraphProto) -> dict[str, TensorInfo]:
    constants = {tensor.name for tensor in graph.initializer} | {s.values.name for s in graph.sparse_initializer}
    uses = Uses(graph)
    return {value.name: _describe(value, uses.of(value.name)) for value in graph.input if value.name not in constants}


def _describe(value: ValueInfoProto, usage: Usage) -> TensorInfo:
    is_optional = value.type.HasField("optional_type")
    kind = value.type.optional_type.elem_type if is_optional else value.type
    is_sequence, key_type = kind.HasField("sequence_type"), kind.map_type.key_type
    if is_sequence:
        kind = kind.sequence_type.elem_type
    elif key_type:
        kind = kind.map_type.value_type
    tensor = kind.tensor_type
    shape = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim
    )
    known_shape = shape if tensor.HasField("shape") else None
    return TensorInfo(tensor.elem_type, known_shape, usage, is_optional, is_sequence, key_type)
