"""ORT's own operators that draw from a generator, so that each run changes the next one's answer."""

from ortstress.model.outline.parts import Outline

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Sampling"}
)
# Operators that are random in training mode, with the position of the input that turns it on.
TRAINING_MODE = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4, "BitmaskBiasDropout": 4}


def drawing_operator(outline: Outline) -> str:
    """The type of a node that may draw, or "" if there is none."""
    for outermost in (outline.graph, *(function.body for function in outline.functions)):
        false: set[str] = set()
        other: set[str] = set()
        graphs = list(outermost.with_subgraphs())
        nodes = [node for graph in graphs for node in graph.nodes]
        for graph in graphs:
            # A request can override an initializer that is an input too.
            other.update(graph.inputs)
            for tensor in graph.initializers:
                (false if tensor.is_false else other).add(tensor.name)
        for node in nodes:
            is_false = node.op_type == "Constant" and any(tensor.is_false for tensor in node.tensors)
            (false if is_false else other).update(node.outputs)
        # Two subgraphs may use one name for different values.
        off = (false - other) | {""}
        for node in nodes:
            switch = node.inputs[TRAINING_MODE[node.op_type] :][:1] if node.op_type in TRAINING_MODE else []
            if node.op_type in RANDOM or not off.issuperset(switch):
                return node.op_type
    return ""
