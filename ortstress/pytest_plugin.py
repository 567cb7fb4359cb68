"""The `ortstress_runner` fixture, and scenario files as tests. Loaded by every pytest run, so it imports little."""

import itertools
import json
import os
import re
import subprocess
import sys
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
    group.addoption("--ortstress-fail-on-gaps", action="store_true", help="fail a scenario or a race that leaves gaps")
    group.addoption("--ortstress-keep-reports", action="store_true", help="keep the report of a race that passes too")


def pytest_configure(config: pytest.Config) -> None:
    chosen = (config.getoption(f"ortstress_{name}") for name in ("ort", "python", "budget"))
    racing.options.ort, racing.options.python, racing.options.budget = chosen
    racing.options.out = config.invocation_params.dir / config.getoption("ortstress_out")
    racing.options.fail_on_gaps = config.getoption("ortstress_fail_on_gaps")
    racing.options.keep_reports = config.getoption("ortstress_keep_reports")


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


def pytest_runtest_setup(item: pytest.Item) -> None:
    """What each search of the test covered becomes its properties in JUnit. The second has the prefix ortstress.2."""
    numbers = itertools.count(1)

    def add_properties(report: dict[str, Any], folder: Path | None) -> None:
        from ortstress.report.properties import properties_of

        prefix = "ortstress" if (number := next(numbers)) == 1 else f"ortstress.{number}"
        properties = properties_of(report)
        if folder is not None:
            properties["report"] = os.path.relpath(folder, item.config.invocation_params.dir)
        item.user_properties += [(f"{prefix}.{name}", value) for name, value in properties.items()]

    racing.options.on_report = add_properties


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


def _run_command(scenario: Path, out: Path) -> tuple["subprocess.CompletedProcess[str]", dict[str, Any] | None]:
    """One `ortstress run`, and its report if it got that far."""
    options = racing.options
    command = [sys.executable, "-P", "-m", "ortstress", "run", str(scenario), f"--out={out}", *options.arguments]
    command.append("--caller=pytest-with-budget" if options.budget else "--caller=pytest")
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    return done, json.loads((out / "report.json").read_bytes()) if (out / "report.json").exists() else None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScenarioItem.from_parent(self, name=self.path.stem)


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        out = _new_output(self.config, self.name)
        done, report = _run_command(self.path, out)
        if report is not None:
            racing.options.on_report(report, out)
        if done.returncode == 3 and report is not None and report.get("unavailable"):
            pytest.skip(report["reason"])
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        if report is not None and report["gaps"] and racing.options.fail_on_gaps:
            pytest.fail(racing.gaps_as_failure([gap["message"] for gap in report["gaps"]]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"scenario {self.name}"
