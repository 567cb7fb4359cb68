import shutil

import numpy as np
import pytest
from support.campaigns import stored_case
from support.lab import scenario, trials

from ortstress.cases.confinement import Allowed
from ortstress.cases.record import open_case
from ortstress.engine.prepare import Preparer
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
        open_case(case, Allowed()).prepare(Preparer(lab.runner, print))


def test_a_cases_native_library_loads_only_when_allowed_and_private_leaves_the_model_out(cli, planted):
    found = cli("run", scenario(["run"], **planted("KeepsLock")), "--strategy=explore", "--private", *trials(3))
    case = found.case("lock_order")
    assert not [path for path in case.rglob("*") if path.suffix in (".onnx", ".npz", ".npy")]
    assert "--allow-native" in cli("replay", case).text
    assert "copy the model to" in cli("replay", case, "--allow-native").text
    shutil.copy(planted("KeepsLock")["model"], case / "session-0/model.onnx")
    assert cli("replay", case, "--allow-native", "--times=1").status == 1
