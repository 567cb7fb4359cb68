"""Cuts models out of a model. Nodes are known by their position in its graph; subgraphs stay whole."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

Array = NDArray[Any]
# The first that lets a model have constants that are not also inputs.
_OLDEST_IR_VERSION = 4


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(each.values.name for each in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)] + [each.name for each in graph.output]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


class Cutter:
    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self._reads = [_reads(node) for node in self.nodes]
        self._producers = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self._dense = {each.name: each for each in model.graph.initializer}
        self._sparse = {each.values.name: each for each in model.graph.sparse_initializer}
        self._weights = {*self._dense, *self._sparse}
        self.inputs = {each.name: each for each in model.graph.input if each.name not in self._weights}
        # What no input bears on. ORT folds it, and kernels treat it as a weight.
        self._constants = set(self._weights)
        for node, reads in zip(self.nodes, self._reads, strict=True):
            if self._constants.issuperset(reads):
                self._constants.update(node.output)

    def working_nodes(self) -> list[int]:
        """The nodes that run on each call."""
        working = [index for index, node in enumerate(self.nodes) if not self._constants.issuperset(node.output)]
        return working or list(range(len(self.nodes)))

    def producers_of(self, index: int) -> list[int]:
        names = [name for name in self._reads[index] if name in self._producers and name not in self._constants]
        return sorted({self._producers[name] for name in names})

    def consumers_of(self, index: int) -> list[int]:
        made = set(self.nodes[index].output)
        return [other for other, reads in enumerate(self._reads) if not made.isdisjoint(reads)]

    def entering(self, kept: Collection[int]) -> list[str]:
        """The values that cross the cut: what the kept nodes read, other than weights and their own outputs."""
        names = [name for index in sorted(kept) for name in self._reads[index]]
        return [n for n in dict.fromkeys(names) if n not in self._weights and self._producers.get(n) not in kept]

    def computing(self, names: Sequence[str]) -> ModelProto:
        """A model with the original's inputs, which returns these values."""
        needed: set[int] = set()
        waiting = list(names)
        while waiting:
            index = self._producers.get(waiting.pop())
            if index is not None and index not in needed:
                needed.add(index)
                waiting += self._reads[index]
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        return self._assembled(needed, list(self.inputs.values()), outputs, {})

    def cut(self, kept: Collection[int], seen: Sequence[Mapping[str, Array]]) -> tuple[ModelProto, list[list[Array]]]:
        """The kept nodes alone, and their inputs. `seen` has the values that entered them, for each sample."""
        entering = self.entering(kept)
        fed = [name for name in entering if name not in self._constants]
        constants = {name: seen[0][name] for name in entering if name in self._constants}
        inputs = [_declared(name, [sample[name] for sample in seen]) for name in fed]
        model = self._assembled(kept, inputs, self._leaving(kept), constants)
        return _with_output_types(model), [[sample[name] for name in fed] for sample in seen]

    def _leaving(self, kept: Collection[int]) -> list[ValueInfoProto]:
        """An output that nothing read stays unread: ORT places those differently, and a fault may depend on it."""
        wanted = {each.name for each in self.model.graph.output}
        wanted.update(name for index, reads in enumerate(self._reads) if index not in kept for name in reads)
        known = {each.name: each.type for each in [*self.model.graph.value_info, *self.model.graph.output]}
        outputs = []
        for name in (name for index in sorted(kept) for name in self.nodes[index].output if name in wanted):
            element_type = known[name].tensor_type.elem_type if name in known else 0
            if element_type:
                outputs.append(helper.make_tensor_value_info(name, element_type, None))
            else:
                outputs.append(helper.make_empty_tensor_value_info(name))
        return outputs

    def _assembled(
        self,
        kept: Collection[int],
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[ValueInfoProto],
        constants: Mapping[str, Array],
    ) -> ModelProto:
        read = {name for index in kept for name in self._reads[index]}
        weights = [tensor for name, tensor in self._dense.items() if name in read]
        weights += [numpy_helper.from_array(value, name) for name, value in constants.items()]
        sparse = [tensor for name, tensor in self._sparse.items() if name in read]
        nodes = [self.nodes[index] for index in sorted(kept)]
        return helper.make_model(
            helper.make_graph(nodes, self.model.graph.name, inputs, outputs, weights, sparse_initializer=sparse),
            ir_version=max(_OLDEST_IR_VERSION, self.model.ir_version),
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )


def bypassed(model: ModelProto, node: NodeProto, source: str) -> ModelProto:
    """Without the node: each of its outputs is a copy of `source`."""
    # An Identity would be optimized away, and the source would then be an output of the model, with other rules.
    links = [helper.make_node("Concat", [source], [name], axis=0) for name in node.output if name]
    graph = model.graph
    nodes = [new for old in graph.node for new in (links if old.output == node.output else [old])]
    outputs = [helper.make_empty_tensor_value_info(each.name) for each in graph.output]
    changed = ModelProto()
    changed.CopyFrom(model)
    changed.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, outputs, graph.initializer))
    changed.graph.sparse_initializer.extend(graph.sparse_initializer)
    return _with_output_types(changed)


def _declared(name: str, arrays: Sequence[Array]) -> ValueInfoProto:
    """With each size that the samples agree on."""
    shape = None
    if len({array.ndim for array in arrays}) == 1:
        axes = zip(*(array.shape for array in arrays), strict=True)
        shape = [lengths[0] if len(set(lengths)) == 1 else None for lengths in axes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


def _with_output_types(model: ModelProto) -> ModelProto:
    """ORT infers the ones that onnx cannot, such as those of custom operators."""
    inferred = {each.name: each.type for each in onnx.shape_inference.infer_shapes(model).graph.output}
    for output in model.graph.output:
        if element_type := inferred[output.name].tensor_type.elem_type:
            output.type.tensor_type.elem_type = element_type
    return model
