"""Installed packages are controlled if the calls share their state, and only then."""

import pytest
from support.code import calling, written

from ortstress.model.code import FoundPackages

PACKAGES = {
    "stateful": """
        class Scaler:
            def scale(self, value):
                self.last = value
                return 2 * self.last
    """,
    "stateless": """
        class Scaler:
            factor = 2

            def scale(self, value):
                box = Scaler()
                box.value = value
                return self.factor * box.value
    """,
}
SERVICE = """
    import sys
    sys.path.append("site-packages")
    from {} import Scaler

    def predict(scaler, value):
        return scaler.scale(value)
"""


@pytest.fixture
def prepare(lab, tmp_path):
    def around(package):
        written(tmp_path, PACKAGES[package], f"site-packages/{package}/__init__.py")
        return lab.prepare(calling(written(tmp_path, SERVICE.format(package)), "Scaler"))

    return around


def test_a_race_inside_a_package_is_found_without_naming_it(lab, prepare):
    subject = prepare("stateful")
    assert subject.inventory.found_packages == FoundPackages(lines=("stateful",))
    assert any("preempted too: stateful" in note for note in lab.notes)
    assert lab.hunt(subject, "wrong_output", strategy="shared_state")


def test_a_package_that_changes_only_its_own_objects_is_left_alone(prepare):
    assert prepare("stateless").inventory.found_packages == FoundPackages()
