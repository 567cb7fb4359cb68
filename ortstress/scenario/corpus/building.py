"""Makes the corpus for one ORT build, an operator at a time, keeping only what that build runs."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, MapProto, ModelProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from ortstress.scenario.corpus.example import Attempt, Attempter, Example, Feeds, Kernel, Operator, Value
from ortstress.scenario.corpus.node_tests import node_test_examples
from ortstress.scenario.corpus.own import own_examples
from ortstress.scenario.corpus.scaling import other_values, size_that_splits, stretches

# Some operators have a hundred node tests. Those that add the most come first.
_MOST_EXAMPLES = 6
# ORT promises nothing for older models.
_OLDEST_ONNX_OPSET = 7


@dataclass(frozen=True)
class CorpusModel:
    name: str
    operator: Operator
    model: ModelProto
    samples: Sequence[Feeds]
    # Whether the samples are large enough for the pool to split the work.
    is_large: bool

    @property
    def is_quantized(self) -> bool:
        graph = self.model.graph
        types = [each.data_type for each in graph.initializer] + [
            each.type.tensor_type.elem_type for each in graph.input
        ]
        return TensorProto.INT8 in types or TensorProto.UINT8 in types

    def save(self, folder: Path) -> Path:
        """As ONNX lays its own tests out. Returns the model's path."""
        for number, feeds in enumerate(self.samples):
            data_set = folder / f"test_data_set_{number}"
            data_set.mkdir(parents=True)
            for index, declared in enumerate(self.model.graph.input):
                (data_set / f"input_{index}.pb").write_bytes(_as_proto(declared, feeds).SerializeToString())
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model, folder / "model.onnx")
        return folder / "model.onnx"


class Corpus:
    def __init__(self, kernels: Iterable[Kernel], attempt: Attempter) -> None:
        self._attempt = attempt
        self._kernels: dict[Operator, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._kernels[Operator(kernel.domain, kernel.name)].append(kernel)
        self._own = own_examples()
        self._newest_opsets = {domain: self._newest_opset(domain) for domain in ("", "ai.onnx.ml")}
        # Every operator that has a CPU kernel. If the build does not say, every one that has an example.
        self.operators = sorted(self._kernels or {each.operator for each in [*self._own, *node_test_examples()]})
        # Why an operator has no model, once its models have been asked for.
        self.obstacles: dict[Operator, str] = {}

    def models_of(self, operator: Operator) -> Iterator[CorpusModel]:
        examples = self.examples_of(operator)
        has_half = any(_family_of(value) == "half" for example in examples for value in example.values.values())
        if not has_half and any("tensor(float16)" in kernel.types for kernel in self._kernels.get(operator, ())):
            # Half precision often has code of its own, such as a converted copy of the weights.
            examples += self._running(map(_in_half_precision, examples[:2]))[0]
        for example in examples:
            yield from self._models(example, example.name, [])
            later = list(example.values)[1:]
            constants = [n for n in later if isinstance(example.values[n], np.ndarray) and n not in example.optional]
            if constants:
                yield from self._models(example, f"{example.name}-constants", constants)

    def _newest_opset(self, domain: str) -> int:
        """The newest that this build loads. The installed onnx may be far ahead of it."""
        trivial = Example("trivial", onnx.helper.make_node("Neg", ["x"], ["y"]), {}, {"x": np.ones(1, np.float32)})
        for version in range(onnx.defs.C.schema_version_map()[domain][1], 1, -1):
            model = dataclasses.replace(trivial, opsets={"": 13, domain: version}).model()
            if not self._attempt(model.SerializeToString(), trivial.values).refusal:
                return version
        return 1

    def examples_of(self, operator: Operator) -> list[Example]:
        """Few examples, with every type, mode and optional input among them if they can."""
        given = [each for each in self._own if each.operator == operator]
        given = given or [each for each in node_test_examples() if each.operator == operator]
        left, refusal = self._running(map(self._for_this_build, given))
        chosen: list[Example] = []
        covered: set[Hashable] = set()
        while left and len(chosen) < _MOST_EXAMPLES:
            best = max(left, key=lambda example: len(_features(example) - covered))
            if _features(best) <= covered:
                break
            chosen.append(best)
            covered |= _features(best)
        if not chosen:
            self.obstacles[operator] = refusal or "the corpus has no example of it"
        return chosen

    def _for_this_build(self, example: Example) -> Example:
        opsets = {"": self._newest_opsets[""]} | {
            domain: min(version, self._newest_opsets.get(domain, version)) for domain, version in example.opsets.items()
        }
        # ONNX may have revised the operator since ORT's newest kernel for it.
        if kernels := self._kernels.get(example.operator):
            served = max(_OLDEST_ONNX_OPSET, *(kernel.first_opset for kernel in kernels))
            opsets[example.node.domain] = min(opsets[example.node.domain], served)
        return dataclasses.replace(example, opsets=opsets)

    def _running(self, examples: Iterable[Example | None]) -> tuple[list[Example], str]:
        """The examples that ORT runs with their own kernel, and why it did not run the last of the others."""
        running, refusal = [], ""
        for example in filter(None, examples):
            attempt = self._attempt(example.model().SerializeToString(), example.values)
            if example.node.op_type in attempt.operators:
                running.append(example.typed_by(attempt))
            else:
                refusal = attempt.refusal or "ORT ran its example without that kernel"
        return running, refusal

    def _models(self, example: Example, name: str, constants: list[str]) -> Iterator[CorpusModel]:
        feeds = {each: value for each, value in example.values.items() if each not in constants}

        def attempt(sample: Feeds) -> Attempt:
            return self._attempt(example.model([sample]).SerializeToString(), sample)

        def first_accepted(candidates: Iterable[Feeds]) -> list[Feeds]:
            for sample in candidates:
                if not self._attempt(example.model([feeds, sample]).SerializeToString(), sample).refusal:
                    return [sample]
            return []

        if attempt(feeds).refusal:
            return
        same_shape = [feeds, *first_accepted(other_values(feeds, 1))]
        third = (first_accepted(other_values(feeds, 2)) or [feeds])[0]
        small = same_shape + first_accepted(stretch.applied(third, 2) for stretch in stretches(third))
        yield CorpusModel(name, example.operator, example.model(small), small, is_large=False)
        if found := size_that_splits(feeds, attempt):
            stretch, times = found
            large = [stretch.applied(sample, times) for sample in same_shape]
            yield CorpusModel(f"{name}-large", example.operator, example.model(large), large, is_large=True)


def _features(example: Example) -> set[Hashable]:
    """What may send a kernel down another path."""
    node = example.node
    features: set[Hashable] = {("outputs", len(example.outputs))}
    for position, name in enumerate(node.input):
        if name:
            value = example.values[name]
            features.add((position, _family_of(value)))
    for attribute in node.attribute:
        mode = attribute.s if attribute.type == AttributeProto.STRING else bool(attribute.i)
        features.add((attribute.name, mode))
    # An example with no data runs hardly any of the kernel.
    if all(np.size(value) for value in example.values.values() if isinstance(value, np.ndarray)):
        return features | {"data"}
    return {"no data"}


def _family_of(value: Value) -> str:
    """Integers of all widths share their code, and so do float and double."""
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    if value.dtype == np.float16:
        return "half"
    return "integer" if value.dtype.kind in "iu" else value.dtype.kind


def _in_half_precision(example: Example) -> Example | None:
    halved = {
        name: value.clip(-6e4, 6e4).astype(np.float16)
        for name, value in example.values.items()
        if isinstance(value, np.ndarray) and value.dtype == np.float32
    }
    if not halved:
        return None
    values = {**example.values, **{name: np.asarray(value) for name, value in halved.items()}}
    return dataclasses.replace(example, name=f"{example.name}-float16", values=values, output_types={})


def _as_proto(declared: onnx.ValueInfoProto, feeds: Feeds) -> TensorProto | SequenceProto | MapProto | OptionalProto:
    value = feeds[declared.name]
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if isinstance(value, list):
        return numpy_helper.from_list(value, declared.name)
    if isinstance(value, dict):
        typed = {key: np.array(item, np.float32 if isinstance(item, float) else None) for key, item in value.items()}
        return numpy_helper.from_dict(typed, declared.name)
    return numpy_helper.from_array(value, declared.name)
