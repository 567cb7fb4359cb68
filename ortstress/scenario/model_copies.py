"""Altered copies of a model, each of which answers one of set-up's questions. No trial runs them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ortstress.scenario.model import load_model, nodes_of
from ortstress.scenario.model_graph import all_nodes, draws, subgraphs
from ortstress.scenario.model_info import ModelInfo

# Enough to make a rare effect of noise a common one, and within float16.
_LOUDER = 1000.0


@dataclass(frozen=True)
class Branch:
    """A subgraph: a side of an If, or the body of a Loop."""

    # The name of a node that runs if the branch does.
    marker: str
    description: str
    # Without those of the branches inside it.
    nodes: int


def _save(copy: ModelProto, model: ModelInfo, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    # ORT refuses external data that is a link.
    for name in model.external_files:
        if (folder / name).exists():
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.path.parent / name, folder / name)
    (folder / model.path.name).write_bytes(copy.SerializeToString())
    return folder / model.path.name


def with_marked_branches(model: ModelInfo, folder: Path) -> tuple[Path, list[Branch]]:
    """A trace cannot tell branches apart by their own nodes, whose names need not be unique."""
    copy = load_model(model.path)
    branches: list[Branch] = []
    for node in nodes_of(copy):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                marker = f"ortstress_branch_{len(branches)}_"
                owner = f"{node.op_type} node '{node.name or node.output[0]}'"
                branches.append(Branch(marker, f"{attribute.name} of {owner}", len(attribute.g.node)))
                zero = numpy_helper.from_array(np.zeros(1, np.float32))
                attribute.g.node.append(helper.make_node("Constant", [], [f"{marker}in"], value=zero))
                attribute.g.node.append(helper.make_node("Identity", [f"{marker}in"], [f"{marker}out"], marker))
    return _save(copy, model, folder), branches


def with_loud_noise(model: ModelInfo, folder: Path, seed: int = 0) -> Path:
    """An output that stays the same even here does not depend on the noise."""
    copy = load_model(model.path)
    seeds = np.random.default_rng(seed)
    inner = [graph for node in nodes_of(copy) for graph in subgraphs(node)]
    # From the inside out, since a list of nodes is copied when it is replaced.
    for holder in (*reversed(inner), copy.graph, *copy.functions):
        nodes = [each for node in holder.node for each in _louder(node, float(seeds.integers(1 << 24)))]
        del holder.node[:]
        holder.node.extend(nodes)
    return _save(copy, model, folder)


def _louder(original: NodeProto, seed: float) -> list[NodeProto]:
    node = NodeProto()
    node.CopyFrom(original)
    if node.op_type.startswith("RandomNormal"):
        _set(node, seed=seed, scale=_LOUDER * _get(node, "scale", 1.0))
    elif node.op_type.startswith("RandomUniform"):
        low, high = _get(node, "low", 0.0), _get(node, "high", 1.0)
        _set(node, seed=seed, low=low - _LOUDER * (high - low), high=high + _LOUDER * (high - low))
    elif node.op_type in ("Bernoulli", "Multinomial"):
        # Even odds, whatever the input says: the sigmoid of x - x is one half.
        _set(node, seed=seed)
        odds, zero, half = node.input[0], f"{node.output[0]}_ortstress_zero", f"{node.output[0]}_ortstress_half"
        node.input[0] = half
        return [helper.make_node("Sub", [odds, odds], [zero]), helper.make_node("Sigmoid", [zero], [half]), node]
    return [node]


def _get(node: NodeProto, name: str, default: float) -> float:
    return next((attribute.f for attribute in node.attribute if attribute.name == name), default)


def _set(node: NodeProto, **values: float) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(name, value) for name, value in values.items())])


@dataclass(frozen=True)
class Wiring:
    name: str
    # With those that its subgraphs read.
    inputs: frozenset[str]
    outputs: tuple[str, ...]
    # A subgraph, a function or chance may lie between its inputs and its outputs.
    is_opaque: bool
    has_8_bit_weights: bool


def with_all_outputs(model: ModelInfo, folder: Path) -> tuple[Path, list[str], list[Wiring]]:
    """What every node gives out is an output. Returns the copy, the names of its outputs, and its nodes."""
    copy = load_model(model.path)
    graph: GraphProto = copy.graph
    functions = {function.name for function in copy.functions}
    narrow = {each.name for each in graph.initializer if each.data_type in (TensorProto.INT8, TensorProto.UINT8)}
    wiring = [
        Wiring(
            f"{node.op_type} node '{node.name or node.output[0]}'",
            frozenset(name for inner in all_nodes([node]) for name in inner.input),
            tuple(filter(None, node.output)),
            any(True for _ in subgraphs(node)) or node.op_type in functions or draws(node, {}),
            not narrow.isdisjoint(node.input),
        )
        for node in graph.node
        if node.op_type != "Constant"
    ]
    added = [name for node in wiring for name in node.outputs if name not in model.output_types]
    graph.output.extend(map(helper.make_empty_tensor_value_info, added))
    return _save(copy, model, folder), [*model.output_types, *added], wiring
