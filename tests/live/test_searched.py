"""ortstress's own search, on ProfiledSession and the attach code."""

import shutil
from pathlib import Path

import pytest
from support.lab import trials

from ortstress.scenario.builtin import build_model

SEARCHED = Path(__file__).parent / "searched"


@pytest.fixture
def search(cli):
    shutil.copytree(SEARCHED, cli.folder, dirs_exist_ok=True)
    (cli.folder / "tiny.onnx").write_bytes(build_model("tiny").SerializeToString())
    return lambda scenario, count, *options: cli("run", scenario, "--strategy=explore", *trials(count), *options)


@pytest.mark.parametrize("scenario", sorted(path.name for path in SEARCHED.glob("*.yaml")))
def test_it_finds_nothing(search, scenario):
    result = search(scenario, 60)
    assert result.status == 0, result.text


def test_it_does_find_a_planted_fault(search):
    options = ("--set=code.setup=make_miscounting", "--set=search.stop_at=[assertion]")
    assert "the count differ" in search("wrapped_end.yaml", 500, *options).finding("assertion")["message"]
