import numpy as np
import onnx.parser
from onnx.reference import ReferenceEvaluator

from ortstress.explain.reduction.cutting import Cutter

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
g (float[N] x, bool flag) => (float[N] y) <float[1] weight = {2}, float[1] other = {5}> {
    folded = Neg(weight)
    a = Add(x, other)
    b = Mul(a, folded)
    c, mask = Dropout(b)
    y = If(flag) <then_branch = t () => (float[N] r) { r = Sub(c, a) },
                  else_branch = e () => (float[N] r) { r = Neg(c) }>
}
""")
SAMPLES = [{"x": np.arange(length, dtype=np.float32), "flag": np.array(True)} for length in (3, 4)]


def cut(*kept):
    cutter = Cutter(MODEL)
    names = cutter.entering(kept)
    computing = ReferenceEvaluator(cutter.computing(names))
    return cutter.cut(kept, [dict(zip(names, computing.run(None, sample), strict=True)) for sample in SAMPLES])


def names(values):
    return [value.name for value in values]


def test_the_cut_is_fed_what_it_saw_and_gives_the_same_answer():
    model, samples = cut(2, 3, 4)
    for arrays, sample in zip(samples, SAMPLES, strict=True):
        answer = ReferenceEvaluator(model).run(["y"], dict(zip(names(model.graph.input), arrays, strict=True)))
        np.testing.assert_array_equal(answer, ReferenceEvaluator(MODEL).run(None, sample))


def test_what_no_input_bears_on_stays_a_weight_and_other_weights_go():
    model, _ = cut(2)
    assert (names(model.graph.input), names(model.graph.initializer)) == (["a"], ["folded"])


def test_what_a_subgraph_reads_from_outside_crosses_the_cut():
    assert set(names(cut(4)[0].graph.input)) == {"flag", "a", "c"}


def test_an_output_that_nothing_read_stays_unread():
    assert names(cut(3)[0].graph.output) == ["c"]
