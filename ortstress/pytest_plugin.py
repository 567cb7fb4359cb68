"""The `ortstress_runner` fixture, and scenario files as tests. Loaded by every pytest run, so it imports little."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ortstress import racing

if TYPE_CHECKING:
    from ortstress.testing import TrialRunner

_SNIFFED_BYTES = 1 << 16


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ortstress")
    group.addoption("--ortstress-ort", metavar="VERSION", help="test this ORT release, from a cached environment")
    group.addoption("--ortstress-python", metavar="PATH", help="test the ORT of this interpreter")
    group.addoption("--ortstress-budget", metavar="TIME", help="how long each scenario file and each race searches")
    group.addoption("--ortstress-out", metavar="DIR", default="reports", help="where reports and cases go")


def pytest_configure(config: pytest.Config) -> None:
    chosen = (config.getoption(f"ortstress_{name}") for name in ("ort", "python", "budget"))
    racing.options.ort, racing.options.python, racing.options.budget = chosen
    racing.options.out = config.invocation_params.dir / config.getoption("ortstress_out")


def _new_output(config: pytest.Config, name: str) -> Path:
    from ortstress.model.files import new_folder
    from ortstress.text import file_name

    return new_folder(config.invocation_params.dir / config.getoption("ortstress_out"), f"pytest-{file_name(name)}")


@pytest.fixture(scope="session")
def ortstress_runner(pytestconfig: pytest.Config) -> "TrialRunner":
    """Runs `ortstress.interleavings` in a warm worker: `check(interleaving)` or `run(interleaving)`."""
    from ortstress.testing import Bench, TrialRunner

    Bench.choice = pytestconfig.getoption("ortstress_ort"), pytestconfig.getoption("ortstress_python")
    return TrialRunner()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    runner = getattr(item, "funcargs", {}).get("ortstress_runner")
    if runner is None:
        return (yield)
    _lift_deadline(getattr(item, "obj", None))
    runner._last_failure = None
    try:
        return (yield)
    except Exception as error:
        if runner._last_failure is not None:
            error.add_note(f"Replay it with: {runner._save_last_failure(_new_output(item.config, item.name))}")
        raise


def _lift_deadline(test: Any) -> None:
    """A crash or a hang takes longer than Hypothesis's deadline, and the watchdog keeps time already."""
    import hypothesis

    test = getattr(test, "__func__", test)
    if (current := getattr(test, "_hypothesis_internal_use_settings", None)) is not None:
        test._hypothesis_internal_use_settings = hypothesis.settings(current, deadline=None)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A scenario that is named test_*, or named on the command line, itself or by its folder."""
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    session, config = parent.session, parent.config
    by_folder = config.args_source is pytest.Config.ArgsSource.ARGS and session.isinitpath(file_path.parent)
    if file_path.name.startswith("test_") or session.isinitpath(file_path) or by_folder:
        with file_path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES).replace(b"\0", b"").lower()
        if all(re.search(rb"\b(%s)\W*:" % key, head) for key in (b"sessions|code", b"actors")):
            return ScenarioFile.from_parent(parent, path=file_path)
    return None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScenarioItem.from_parent(self, name=self.path.stem)


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        done, report = racing.run_command(self.path, _new_output(self.config, self.name), "pytest")
        if done.returncode == 3 and report is not None and report.get("unavailable"):
            pytest.skip(report["reason"])
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"scenario {self.name}"
