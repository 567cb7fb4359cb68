"""A trial about the Python around a large model does not compute the Runs whose answers are known."""

from onnx import helper
from support.code import calling, written
from support.lab import kinds, schedule
from support.models import save_model, tensor

from ortstress.model.sites import is_native, python_site
from ortstress.model.trial import Position

SOURCE = """
    import numpy as np, onnxruntime as ort

    class Lazy:
        session, buffer = None, np.zeros(4, "f")

        def predict(self, value):
            self.session = session = self.session or ort.InferenceSession("chain.onnx")
            self.buffer[:] = value
            return session.run(None, {"x": self.buffer})[0]
"""
BEFORE_THE_RUN = Position(python_site("service.py:10"))


def prepared(lab, folder, first):
    names = ["x", *(f"v{number}" for number in range(120)), "y"]
    operators = [first, *["Neg"] * 120]
    nodes = [helper.make_node(op, [names[n]], [names[n + 1]]) for n, op in enumerate(operators)]
    save_model(folder / "chain.onnx", nodes, [tensor("x", [4])], [tensor("y", [4])])
    return lab.prepare(calling(written(folder, SOURCE), "Lazy"))


def native_points(outcome):
    return len([site for site in outcome.history.calls[1].sites if is_native(site)])


def test_known_runs_are_skipped_only_where_the_trial_is_about_python(lab, tmp_path):
    subject = prepared(lab, tmp_path, "Abs")
    at_a_line = schedule([0, 1], (0, 0, Position(python_site("service.py:9"))))
    real, known = (lab.run(subject, schedule=each, survey=True) for each in (schedule([0, 1]), at_a_line))
    assert (kinds(real), kinds(known)) == ([], [])
    assert native_points(known) < 120 < native_points(real)
    racy = schedule([0, 1], (0, 0, BEFORE_THE_RUN))
    # The first is made again with real Runs, and the second is not.
    first, second = (lab.run(subject, schedule=racy) for _ in range(2))
    assert kinds(first) == kinds(second) == ["wrong_output"]


def test_a_model_that_draws_is_always_run(lab, tmp_path):
    at_a_line = schedule([0, 1], (0, 0, Position(python_site("service.py:9"))))
    assert native_points(lab.run(prepared(lab, tmp_path, "RandomUniformLike"), schedule=at_a_line, survey=True)) > 120
