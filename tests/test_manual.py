import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import typer
from onnxruntime.datasets import get_example
from support.lab import ROOT
from support.native import build_programs

from ortstress.cli.app import app
from ortstress.model.steps import STEPS
from ortstress.scenario import schema

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
COMMANDS = typer.main.get_command(app).commands


def as_pattern(shown):
    """Numbers, addresses and the widths of columns may differ."""
    pattern = re.escape(" ".join(shown.split()))
    pattern = re.sub(r"0x[0-9a-f]+|\d(?:[\d,]|\\\.)*", lambda _: r"[\w,.]+", pattern)
    return re.sub("─+", "─+", pattern).replace(r"\ …", ".*")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_first_command_of_a_page_prints_what_it_shows(page, tmp_path):
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", MANUAL, re.DOTALL):
        (tmp_path / name).write_text(text)
    shutil.copy(get_example("sigmoid.onnx"), tmp_path / "model.onnx")
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    commands, shown = re.search(r"```sh\n(.*?)```\n```text\n(.*?)```", page.read_text(), re.DOTALL).groups()
    if "./server_test" in commands:
        (build_programs(tmp_path) / "programs").rename(tmp_path / "server_test")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "200"}
    done = subprocess.run(["bash", "-c", commands], cwd=tmp_path, env=environment, capture_output=True, text=True)
    printed = "\n".join(" ".join(line.split()) for line in (done.stdout + done.stderr).splitlines())
    for line in shown.splitlines():
        assert re.search(as_pattern(line), printed), f"{line}\n\n{printed}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_key_step_and_kind_is_documented():
    sections = [each for each in schema.Section.__subclasses__() if each.__module__ == schema.__name__]
    keys = {field.encode_name for section in sections for field in msgspec.structs.fields(section)}
    quoted = " ".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
    assert {*keys, *STEPS, *schema.Kind.__args__} - set(re.findall(r"\w+(?:\.\d)?", quoted)) == set()


def test_the_reference_has_the_options_of_run_and_no_others():
    table = (ROOT / "docs/reference.md").read_text().partition("## Options of `run`")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(--?[a-z-]+)", table)) == options_of("run")


def test_the_manuals_commands_use_only_real_options():
    examples = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
    for command, rest in re.findall(r"(?:^|&& )ortstress (\w+)(.*)", examples, re.MULTILINE):
        assert set(re.findall(r" (--?[a-z][a-z-]*)", rest.partition(" -- ")[0])) <= options_of(command)


def options_of(command):
    options = [each for each in COMMANDS[command].params if each.param_type_name == "option" and not each.hidden]
    return {name for option in options for name in option.opts}


def test_the_source_files_that_the_design_names_exist():
    design = (ROOT / "docs/architecture.md").read_text().partition("## The code")[2]
    assert [
        name for name in re.findall(r"`(\w+/[\w/]+\.\w+)`", design) if not (ROOT / "ortstress" / name).exists()
    ] == []
