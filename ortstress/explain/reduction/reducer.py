"""Looks for a failure again in smaller models, and in a disguised one."""

import dataclasses
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser

from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject, samples_of
from ortstress.explain.reduction.cutting import Cutter, bypassed
from ortstress.explain.reduction.disguise import CannotDisguise, Disguise
from ortstress.explain.reduction.loading import load_whole
from ortstress.explain.reduction.minimizing import Nodes, fewest
from ortstress.explain.reduction.substitutes import Samples, Substitutes, failure_on
from ortstress.model.tensors import Array
from ortstress.search.hunt import Reproducer
from ortstress.workers.reference import References

# Beyond the run's budget: a case that holds a whole model is worth far less than a late one.
_SECONDS = 25.0
# Of more nodes than this, it takes too long to ask each whether it is to blame.
_MOST_SUSPECTS = 4
# The graph itself is the owner's secret too, unless little of it is left.
_MOST_DISGUISED_NODES = 8
# protobuf cannot hold 2 GB, and several copies are in memory at once.
_LARGEST_MODEL_BYTES = 1 << 30
_BYSTANDER = '<ir_version: 7, opset_import: ["": 13]> bystander (float[64] x) => (float[64] y) { y = Neg(x) }'


@dataclass(frozen=True)
class Reduction:
    # A trial that fails on the model that is left.
    outcome: Outcome
    nodes: Sequence[onnx.NodeProto]
    original_count: int
    is_minimal: bool


def can_reduce(subject: Subject, session: str) -> bool:
    model = subject.models.get(session)
    if model is None or subject.has_lanes or subject.variant.scenario.code:
        return False
    return not model.is_ort_format and model.size < _LARGEST_MODEL_BYTES


class Reducer:
    def __init__(self, reproducer: Reproducer, outcome: Outcome, session: str, tries: int) -> None:
        """`tries` of the outcome's own trial are enough to see it fail."""
        self._reproducer = reproducer
        self._original = outcome
        self._tries = tries
        self._substitutes = Substitutes(reproducer.runner, outcome.subject, session)
        self._cutter = Cutter(load_whole(outcome.subject.models[session].path))
        self._all = tuple(self._cutter.working_nodes())
        self._samples = samples_of(outcome.subject, session)
        # For each sample, the values seen so far, by name.
        self._seen: list[dict[str, Array]] = [
            dict(zip(self._cutter.inputs, each, strict=True)) for each in self._samples
        ]
        self._failing: dict[Nodes, Outcome] = {self._all: outcome}
        self._kept = self._all

    def whole(self) -> Reduction:
        return self._reduction(self._all, is_minimal=len(self._all) == 1)

    def reduce(self, suspects: Collection[str]) -> Reduction:
        """Suspects are names of nodes, or operators."""
        deadline = time.monotonic() + _SECONDS
        self._kept = fewest(self._all, self._guesses(suspects), self._fails, lambda: time.monotonic() > deadline)
        return self._reduction(self._kept, is_minimal=len(self._kept) == 1 or time.monotonic() <= deadline)

    def culprit(self) -> onnx.NodeProto | None:
        """The one kept node that the fault needs for what it does, and not only for where it stands."""
        if len(self._kept) > _MOST_SUSPECTS:
            return None
        suspects = list(self._kept) if len(self._kept) == 1 else [n for n in self._kept if not self._is_mere_link(n)]
        if len(suspects) != 1:
            return None
        samples = [[np.random.default_rng(seed).random(64, np.float32)] for seed in range(len(self._samples))]
        fails_with_any_model = self._failure_in(onnx.parser.parse_model(_BYSTANDER), samples)
        return None if fails_with_any_model else self._cutter.nodes[suspects[0]]

    def disguised(self) -> Outcome | str:
        """A trial that fails on a stand-in for the kept nodes, or why there is none."""
        if len(self._kept) > _MOST_DISGUISED_NODES:
            return f"the fault needs more than {_MOST_DISGUISED_NODES} of its nodes"
        sessions = self._original.subject.variant.scenario.sessions
        if any(name not in self._substitutes.sessions for name in sessions):
            return "the scenario has several models"
        cut, disguise = self._cut(self._kept), Disguise()
        if cut is None:
            return "it could not be cut out"
        try:
            found = self._failure_in(disguise.model(cut[0]), disguise.samples(cut[1]), "disguised")
        except CannotDisguise as reason:
            return str(reason)
        return found or "the fault did not show with random weights and inputs"

    def _is_mere_link(self, index: int) -> bool:
        """Whether the fault stays when a plain copy takes the node's place."""
        node, cut = self._cutter.nodes[index], self._cut(self._kept)
        if node.op_type == "Identity":
            return True
        if cut is None:
            return False
        model, samples = cut
        made = {name for each in model.graph.node for name in each.output}
        sources = [name for name in node.input if name in made] or node.input[:1]
        return any(self._failure_in(bypassed(model, node, source), samples) for source in sources)

    def _reduction(self, kept: Nodes, is_minimal: bool) -> Reduction:
        return Reduction(self._failing[kept], [self._cutter.nodes[each] for each in kept], len(self._all), is_minimal)

    def _guesses(self, suspects: Collection[str]) -> Iterator[list[int]]:
        cutter = self._cutter
        named = [index for index in self._all if cutter.nodes[index].name in suspects]
        for index in named:
            yield [index]
            # ORT fuses neighbours, and places a value by who reads it.
            yield [index, *cutter.consumers_of(index)[:1]]
            yield [*cutter.producers_of(index), index, *cutter.consumers_of(index)]
        yield [index for index in self._all if cutter.nodes[index].op_type in suspects]

    def _fails(self, kept: Nodes) -> bool:
        cut = self._cut(kept)
        found = self._failure_in(*cut) if cut else None
        if found is not None:
            self._failing[kept] = found
        return found is not None

    def _cut(self, kept: Nodes) -> tuple[onnx.ModelProto, Samples] | None:
        if unseen := [name for name in self._cutter.entering(kept) if name not in self._seen[0]]:
            computing = self._substitutes.prepare(self._cutter.computing(unseen), self._samples)
            if computing is None:
                return None
            answers = References(computing.plan.sessions[self._substitutes.session]).expected
            # A sequence or a map comes back as several tensors, and cannot be fed as one.
            if not all(answers) or any(len(tensors) != 1 for outputs in answers for tensors in outputs):
                return None
            for seen, outputs in zip(self._seen, answers, strict=True):
                seen.update((name, tensors[0]) for name, tensors in zip(unseen, outputs, strict=True))
        if not all(isinstance(seen[name], np.ndarray) for seen in self._seen for name in self._cutter.entering(kept)):
            return None
        return self._cutter.cut(kept, self._seen)

    def _failure_in(self, model: onnx.ModelProto, samples: Samples, scenario_name: str = "") -> Outcome | None:
        subject, trial = self._substitutes.prepare_typed(model, samples, scenario_name), self._original.trial
        if subject is None:
            return None
        if trial.target is not None:
            trial = dataclasses.replace(trial, target=dataclasses.replace(trial.target, node=""))
        return failure_on(self._reproducer, subject, trial, self._tries)
