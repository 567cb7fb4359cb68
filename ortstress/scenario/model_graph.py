"""What a graph's nodes say about its inputs and outputs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from ortstress.model.outline.chance import RANDOM, TRAINING_MODE
from ortstress.scenario.model_info import Usage

T = TypeVar("T")
# Each value that these give out is one of their first input's.
_PASS_ON = frozenset(
    {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "ReduceMax", "ReduceMin"}
)
# Where one of their inputs is all zeros, so is the output. Or it is a flag that they pass on.
_CARRY_A_FACTOR = _PASS_ON | {"Mul", "Div", "Neg", "Abs", "Sqrt", "Expand", "Split", "Transpose", "Tile", "Not"}
_SCATTERS = frozenset({"Scatter", "ScatterElements", "ScatterND"})
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
# A constant with more values than this is data, not something that an input is tested for.
_MOST_CONSTANT_VALUES = 8


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _constants(graph: GraphProto) -> dict[str, TensorProto]:
    nodes = list(all_nodes(graph.node))
    graphs = [graph, *(inner for node in nodes for inner in subgraphs(node))]
    found = {tensor.name: tensor for each in graphs for tensor in each.initializer}
    for node in nodes:
        if node.op_type == "Constant" and node.attribute and node.output:
            attribute = node.attribute[0]
            numbers = {"value_int": attribute.i, "value_float": attribute.f}
            is_number = attribute.name in numbers
            found[node.output[0]] = (
                numpy_helper.from_array(np.array(numbers[attribute.name])) if is_number else attribute.t
            )
    return found


def _numbers(tensor: TensorProto | None) -> list[float]:
    """Empty unless it is a small constant of plain numbers."""
    if tensor is None or tensor.external_data or math.prod(tensor.dims) > _MOST_CONSTANT_VALUES:
        return []
    try:
        values = numpy_helper.to_array(tensor)
    except (TypeError, ValueError, KeyError):
        return []
    return [value for value in values.ravel().tolist() if math.isfinite(value)] if values.dtype.kind in "biuf" else []


class Uses:
    def __init__(self, graph: GraphProto) -> None:
        self._constants = _constants(graph)
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in all_nodes(graph.node):
            for name in node.input:
                self._readers[name].append(node)

    def of(self, input_name: str) -> Usage:
        rows, channels, compared = [], None, []
        aliases, seen = [input_name], {input_name}
        for alias in aliases:
            for node in self._readers[alias]:
                first, second = [*node.input[:2], ""][:2]
                attributes = {attribute.name: attribute.i for attribute in node.attribute}
                other = self._constants.get(second if first == alias else first)
                dims, axis = list(other.dims if other else ()), attributes.get("axis", 0)
                if node.op_type in _PASS_ON and first == alias:
                    aliases += [name for name in node.output if name not in seen]
                    seen.update(node.output)
                elif node.op_type == "Gather" and -len(dims) <= axis < len(dims):
                    rows.append(dims[axis])
                elif node.op_type == "Conv" and first == alias and len(dims) > 1:
                    channels = dims[1] * attributes.get("group", 1)
                elif node.op_type in _COMPARISONS:
                    compared += _numbers(other)
        return Usage(min(rows, default=None), channels, tuple(dict.fromkeys(compared)))


def draws(node: NodeProto, constants: Mapping[str, TensorProto]) -> bool:
    if node.op_type not in TRAINING_MODE:
        return node.op_type in RANDOM
    switch = "".join(node.input[TRAINING_MODE[node.op_type] :][:1])
    return bool(switch) and _numbers(constants.get(switch)) != [False]


def random_outputs(model: ModelProto) -> tuple[str, ...]:
    """The outputs that a random operator feeds."""
    constants = _constants(model.graph)
    random_functions = _random_functions(model, constants)

    def is_random(node: NodeProto) -> bool:
        return node.op_type in random_functions or draws(node, constants)

    sources = [node for node in model.graph.node if any(map(is_random, all_nodes([node])))]
    tainted = _fed_by({name for node in sources for name in node.output}, model.graph.node)
    return tuple(value.name for value in model.graph.output if value.name in tainted)


def noise_inputs(graph: GraphProto, inputs: Iterable[str]) -> tuple[str, ...]:
    """Those that multiply what a random operator has drawn, or that set an operator's odds or its mode."""
    nodes, constants = list(all_nodes(graph.node)), _constants(graph)
    drawing = [node for node in nodes if draws(node, constants)]
    carrying = [node for node in nodes if node.op_type in _CARRY_A_FACTOR]
    noise = _fed_by({name for node in drawing for name in node.output}, carrying)
    settings = {name for node in drawing if node.op_type in TRAINING_MODE for name in node.input[1:]}
    settings.update(node.input[0] for node in drawing if node.op_type == "Bernoulli")
    for node in nodes:
        if node.op_type == "Mul" and not noise.isdisjoint(node.input):
            settings.update(set(node.input) - noise)
        is_choice = node.op_type == "Where" and not noise.isdisjoint(node.input[1:])
        if is_choice or (node.op_type == "If" and any(draws(inner, constants) for inner in all_nodes([node]))):
            settings.add(node.input[0])
    return tuple(name for name in inputs if not settings.isdisjoint(_fed_by({name}, carrying)))


def _random_functions(model: ModelProto, constants: Mapping[str, TensorProto]) -> set[str]:
    """Those that draw, or that call one that does."""
    drawing: set[str] = set()
    callers: dict[str, list[str]] = defaultdict(list)
    for function in model.functions:
        for node in all_nodes(function.node):
            callers[node.op_type].append(function.name)
            if draws(node, constants):
                drawing.add(function.name)
    return _reached(drawing, callers)


def needs_unique_indices(graph: GraphProto, inputs: Iterable[str]) -> bool:
    """Whether the inputs' values pick where a scatter overwrites. ONNX leaves repeated indices undefined there."""
    nodes = [node for node in all_nodes(graph.node) if node.op_type not in ("Shape", "Size")]
    overwriting = [
        node
        for node in nodes
        if node.op_type in _SCATTERS and not any(a.name == "reduction" and a.s != b"none" for a in node.attribute)
    ]
    if not overwriting:
        return False
    return not _fed_by(set(inputs), nodes).isdisjoint(name for node in overwriting for name in node.input[1:2])


def _fed_by(sources: set[str], nodes: Sequence[NodeProto]) -> set[str]:
    """Nodes need not be listed in the order in which they run."""
    # From a value to the positions of the nodes that read it, and from each of those to its outputs.
    leads_to: dict[str | int, list[str | int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        leads_to[index] += filter(None, node.output)
        for name in {name for inner in all_nodes([node]) for name in inner.input}:
            leads_to[name].append(index)
    return {each for each in _reached(sources - {""}, leads_to) if isinstance(each, str)}


def _reached(starts: Iterable[T], leads_to: Mapping[T, Sequence[T]]) -> set[T]:
    """With the starts themselves."""
    reached = set(starts)
    waiting = list(reached)
    while waiting:
        for each in leads_to.get(waiting.pop(), ()):
            if each not in reached:
                reached.add(each)
                waiting.append(each)
    return reached
