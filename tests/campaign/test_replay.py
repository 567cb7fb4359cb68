import json
import shutil

import pytest
from support.campaigns import FIND, RACE
from support.lab import ROOT, Cli


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("a b'c"))("run", RACE, *FIND)


def test_a_moved_case_replays(raced, cli):
    shutil.copytree(raced.case("run_error"), cli.folder / "moved")
    result = cli("replay", "moved", "--times=7")
    assert (result.status, result.findings[0]["replay"]) == (1, {"hits": 7, "tries": 7})
    assert str(raced.out) not in "".join(
        (cli.folder / "moved" / name).read_text() for name in ("case.json", "ISSUE.md", "scenario.yaml", "repro.py")
    )


def test_a_case_that_no_longer_fails_passes(raced, cli):
    case = shutil.copytree(raced.case("run_error"), cli.folder / "case")
    (case / "scenario.yaml").write_text(
        (case / "scenario.yaml").read_text().replace("    model:", "    guard: drain\n    model:")
    )
    result = cli("replay", case, "--times=3")
    assert (result.status, result.findings[0]["replay"]) == (0, {"hits": 0, "tries": 3})


@pytest.mark.releases
def test_on_another_build_replay_says_so_and_searches_again(raced, cli, release):
    result = cli("replay", raced.case("run_error"), f"--python={release('1.26.0')}", "--times=3", "--budget=2m")
    assert "another build" in result.text and (result.status, result.findings[0]["replay"]["hits"]) == (1, 3)


def test_the_stored_example_still_opens_and_reproduces(cli):
    result = cli("replay", ROOT / "reports/example/cases/run_error-1", "--times=2", "--budget=2m")
    assert result.status == 1, result.text


def test_a_replay_whose_schedule_never_fires_says_that_it_diverged(raced, cli):
    case = shutil.copytree(raced.case("run_error"), cli.folder / "case")
    record = json.loads((case / "case.json").read_text())
    record["trial"]["schedule"]["preemptions"][0]["at"]["nth"] = 1_000_000
    (case / "case.json").write_text(json.dumps(record))
    result = cli("replay", case, "--times=2")
    assert result.status == 3 and "diverged" in result.text.splitlines()[-1]
