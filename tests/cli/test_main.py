import json
import re
import subprocess
import sys

import pytest
from support.lab import COMMAND, scenario, trials
from typer.testing import CliRunner

from ortstress.cli.app import app


def test_help_imports_nothing_heavy():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in imported.stderr.splitlines()}
    assert "Usage" in imported.stdout and "typer" in modules
    assert modules.isdisjoint({"onnxruntime", "onnx", "hypothesis", "numpy"})


@pytest.mark.parametrize("command", ["", *(command.callback.__name__ for command in app.registered_commands)])
def test_help_shows_no_python_type(command):
    text = CliRunner().invoke(app, [*command.split(), "--help"]).output
    assert "Usage" in text and not re.search(r"<\w+>|\b(TEXT|INTEGER)\b|x[<>]=|[dD]efault: None", text), text


def test_help_shows_examples_and_the_bundled_scenarios():
    text = CliRunner().invoke(app, ["run", "--help"]).output
    assert "ortstress run model.onnx" in text and "known/lost-updates" in text


def test_a_run_whose_reader_has_left_keeps_its_reports_its_exit_status_and_its_folder_clean(cli):
    process, out = cli.start("run", scenario(["run"], ["run"]), "--strategy=explore", *trials(120))
    process.stdout.close()
    assert process.wait() == 0 and (out / "report.html").exists()
    assert json.loads((out / "report.json").read_text())["coverage"]["trials_by_strategy"]["hypothesis"]
    assert not (cli.folder / ".hypothesis").exists()


def run_main_with(replacement):
    program = (
        f"import os, ortstress.cli.running as r, ortstress.cli.main as m; r.run_scenario = {replacement}; m.main()"
    )
    return subprocess.run([sys.executable, "-c", program, "run", "race"], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replacement", "message"),
    [("lambda request: os.kill(os.getpid(), 2)", "interrupted"), ("lambda request: 1 / 0", "ortstress itself failed")],
)
def test_an_early_ctrl_c_or_an_exception_exits_3(replacement, message):
    done = run_main_with(replacement)
    assert done.returncode == 3 and message in done.stderr and "Traceback" not in done.stderr
