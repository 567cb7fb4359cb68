"""Examples of the operators that ONNX has no node test for. One that a build refuses is passed over."""

from ortstress.scenario.corpus.example import Example
from ortstress.scenario.corpus.own import general, generation, machine_learning, quantized, transformers


def own_examples() -> list[Example]:
    modules = (general, generation, machine_learning, quantized, transformers)
    return [example for module in modules for example in module.examples()]
