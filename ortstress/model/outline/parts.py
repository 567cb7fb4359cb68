"""What the readers of both formats give."""

from collections.abc import Iterator
from dataclasses import dataclass, field

# A longer string is a payload, such as a compiled graph, and is not read.
MAX_TEXT_BYTES = 4096
# ONNX's number for the element type.
BOOL = 9


@dataclass
class Tensor:
    name: str = ""
    # The file that holds its data, if one does.
    location: str = ""
    # Whether it is known to be one boolean, and false.
    is_false: bool = False


@dataclass
class Node:
    domain: str = ""
    op_type: str = ""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # The attributes that are one whole number, or one short string.
    numbers: dict[str, int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    # Those of all its attributes. A sparse tensor gives its values and its indices.
    tensors: list[Tensor] = field(default_factory=list)
    graphs: list["Graph"] = field(default_factory=list)


@dataclass
class Graph:
    inputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    initializers: list[Tensor] = field(default_factory=list)
    # The values and indices of its sparse initializers.
    sparse_parts: list[Tensor] = field(default_factory=list)

    def with_subgraphs(self) -> Iterator["Graph"]:
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.with_subgraphs()


@dataclass
class Function:
    domain: str = ""
    name: str = ""
    # The default values of its attributes are here too, as those of a Constant node with no output.
    body: Graph = field(default_factory=Graph)


@dataclass
class Outline:
    graph: Graph = field(default_factory=Graph)
    functions: list[Function] = field(default_factory=list)
    # The graphs of `training_info`, which ORT does not run.
    training: list[Graph] = field(default_factory=list)

    def graphs(self) -> Iterator[Graph]:
        """All that ORT may run."""
        for outermost in (self.graph, *(function.body for function in self.functions)):
            yield from outermost.with_subgraphs()

    def nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs() for node in graph.nodes)
