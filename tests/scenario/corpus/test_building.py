import sys

import onnx
import pytest

from ortstress.engine.probe import Probe
from ortstress.scenario.corpus.building import Corpus
from ortstress.scenario.corpus.example import Operator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    with Probe(sys.executable, tmp_path_factory.mktemp("probe")) as probe:
        yield probe


@pytest.fixture(scope="module")
def corpus(probe):
    return Corpus(probe.kernels, probe.attempt)


def test_nine_in_ten_operators_with_a_cpu_kernel_have_an_example_that_runs_it(corpus):
    reached = [operator for operator in corpus.operators if corpus.examples_of(operator)]
    assert len(reached) >= 0.9 * len(corpus.operators) > 200
    assert set(corpus.obstacles) == set(corpus.operators) - set(reached)


def test_an_operator_gets_its_inputs_as_inputs_as_constants_and_large(corpus, probe):
    models = {model.name: model for model in corpus.models_of(Operator("com.microsoft", "FusedMatMul"))}
    assert [len(models[name].model.graph.initializer) for name in ("fusedmatmul_1", "fusedmatmul_1-constants")] == [
        0,
        1,
    ]
    for name, is_split in (("fusedmatmul_1", False), ("fusedmatmul_1-large", True)):
        assert probe.attempt(models[name].model.SerializeToString(), models[name].samples[0]).is_split == is_split


def test_what_is_no_model_is_refused_and_the_probe_goes_on(corpus, probe):
    assert probe.attempt(onnx.ModelProto().SerializeToString(), {}).refusal
    assert corpus.examples_of(Operator("com.microsoft", "Gelu"))
