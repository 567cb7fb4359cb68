import os
import signal
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import hypothesis
import pytest
from support.lab import Cli, Lab, unavailable
from support.operators import build_operators
from support.racy import RacyLibrary

from ortstress.engine.runtime import choose_runtime
from ortstress.errors import CannotRun

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_STARTS_WORKERS = {"lab", "new_lab", "cli", "release", "pytester"}


def pytest_collection_modifyitems(items):
    for item in items:
        if _STARTS_WORKERS.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    lab = Lab(sys.executable, tmp_path_factory.mktemp("lab"))
    with lab.runner:
        yield lab


@pytest.fixture
def new_lab(tmp_path_factory):
    """For another ORT release, or for environment variables that the test has set."""
    labs = []

    def make(python=sys.executable):
        labs.append(Lab(str(python), tmp_path_factory.mktemp("lab")))
        return labs[-1]

    yield make
    for lab in labs:
        lab.runner.close()


@pytest.fixture(scope="session")
def release():
    def python_of(version):
        try:
            return choose_runtime(version, None, print).python
        except CannotRun as error:
            unavailable(str(error))

    return python_of


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture(scope="session")
def racy(tmp_path_factory):
    return RacyLibrary(tmp_path_factory.mktemp("racy"))


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """The session keys for a model with one operator of support/planted.c."""
    return build_operators("planted.c", tmp_path_factory.mktemp("planted"))
