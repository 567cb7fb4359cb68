import inspect
import pkgutil

import pytest
from support.lab import ROOT

from ortstress.model.steps import STEPS
from ortstress.model.trial import Trial
from ortstress.workers import steps
from ortstress.workers.steps import code_of


def test_every_row_has_a_file_and_every_file_a_row():
    assert {module.name for module in pkgutil.iter_modules(steps.__path__)} == set(STEPS)


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_can_be_performed(kind):
    assert list(inspect.signature(code_of(kind).perform).parameters)[:3] == ["actor", "action", "call"]


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_has_a_contract(kind):
    inspect.signature(code_of(kind).breach).bind(None, Trial((), ()))


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_says_for_which_apis_it_has_a_plain_form(kind):
    assert code_of(kind).REPRO.keys() <= {"python", "c"}
    for lines in code_of(kind).REPRO.values():
        compile(lines.strip(), kind, "exec")


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_is_in_the_manual(kind):
    assert any(f"`{kind}`" in page.read_text() for page in (ROOT / "docs").glob("*.md"))
