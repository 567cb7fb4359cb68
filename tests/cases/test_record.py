import shutil
import sys

import numpy as np
import pytest
from support.campaigns import stored_case
from support.lab import kinds, scenario

from ortstress.cases.confinement import Allowed
from ortstress.cases.record import open_case
from ortstress.cases.writer import CaseWriter
from ortstress.engine.results import Finding
from ortstress.engine.runtime import Runtime
from ortstress.errors import BadInput


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda case: (case / "case.json").write_text('{"format": 2}'), "Upgrade"),
        (lambda case: (case / "case.json").write_text("{"), "damaged"),
        (lambda case: replace_in(case / "case.json", '"order": [', '"order": [9,'), "each thread once"),
        (lambda case: replace_in(case / "case.json", '"end_profiling"', '"fork"'), "is not in scenario.yaml"),
        (lambda case: np.savez(case / "session-0/inputs-0.npz", np.array([{}], object)), "pickled"),
        (lambda case: (case / "session-0/model.onnx").unlink(), "no file"),
    ],
)
def test_a_damaged_case_is_bad_input(lab, tmp_path, damage, message):
    case = stored_case(tmp_path)
    damage(case)
    with pytest.raises(BadInput, match=message):
        open_case(case, Allowed()).prepare(lab.runner, print)


def test_a_private_case_says_where_to_put_the_model_and_then_replays(lab, planted, tmp_path):
    session = planted("KeepsLock")
    outcome = lab.hunt(lab.prepare(scenario(["run"], **session)), "lock_order")
    finding = Finding("lock_order", "made up")
    CaseWriter(tmp_path, Runtime(sys.executable), private=True).save(finding, outcome.symptoms[0].cause, outcome)
    case = tmp_path / finding.case
    assert not [path for path in case.rglob("*") if path.suffix in (".onnx", ".npz", ".npy")]
    with pytest.raises(BadInput, match="--allow-native"):
        open_case(case, Allowed())
    with pytest.raises(BadInput, match="copy the model to"):
        open_case(case, Allowed(native=True))
    shutil.copy(session["model"], case / "session-0/model.onnx")
    opened = open_case(case, Allowed(native=True))
    assert kinds(lab.runner.run(opened.prepare(lab.runner, print), opened.record.trial)) == ["lock_order"]
