import pytest
from onnx import helper
from support.lab import scenario
from support.models import save_model, tensor
from support.operators import build_operators

from ortstress.engine.results import Finding, Rate
from ortstress.explain.memory_options import explain_memory_options
from ortstress.search.hunt import Reproducer
from ortstress.search.strategies.leaks import looks_at


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    return build_operators("leaky.c", tmp_path_factory.mktemp("leaky"))


def explained(lab, subject, trial, kind):
    outcome = lab.runner.run(subject, trial)
    assert [symptom.kind for symptom in outcome.symptoms] == [kind]
    finding = Finding(kind, "", replay=Rate(1, 1))
    explain_memory_options(Reproducer(lab.runner, lambda symptom: symptom.kind == kind), outcome, finding, 60)
    return finding


def test_a_wrong_answer_that_needs_the_arena_is_told_so(lab, leaky, tmp_path):
    nodes = [helper.make_node("TrustsItsBuffer", ["x"], ["a"], domain="planted"), helper.make_node("Neg", ["a"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [1])], [tensor("y", [1])])
    subject = lab.prepare(scenario(["run"] * 8, **leaky("TrustsItsBuffer") | {"model": model}))
    finding = explained(lab, subject, subject.program(), "wrong_output")
    assert finding.stopped_by == ["enable_cpu_mem_arena"]
    (note,) = finding.notes
    assert "off ORT's memory arena makes it go away" in note and "memory patterns or memory reuse does not help" in note


def test_a_wrong_answer_that_no_option_stops_is_tried_with_those_that_are_on(lab, leaky):
    data = scenario(["run"] * 102, top={"api": "c"}, **leaky("WrongOnce"))
    subject = lab.prepare(data, "sessions.main.options.enable_mem_pattern=false")
    finding = explained(lab, subject, subject.program(), "wrong_output")
    assert (finding.stopped_by, finding.notes) == ([], ["Turning off ORT's memory arena does not help."])


def test_a_kernels_own_leak_is_stopped_by_no_option(lab, leaky):
    subject = lab.prepare(scenario(["run"], **leaky("LeaksUntouched")))
    assert explained(lab, subject, looks_at(subject)[0], "leak").stopped_by == []
