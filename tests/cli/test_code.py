"""The user's code through the command line: findings, cases and loads."""

import json
import shutil

from support.code import PREDICT, calling, with_wrappers, written
from support.lab import trials

STOP = "--set=search.stop_at=[wrong_output]"


def test_a_finding_shows_source_lines_and_its_case_replays_elsewhere(cli, tmp_path):
    source = "import racy\n\nclass Service(racy.Offloaded):\n    pass"
    (tmp_path / "app").mkdir()
    data = calling(written(with_wrappers(tmp_path / "app"), source), "Service", *[[PREDICT] * 2] * 3)
    result = cli("run", data, *trials(60), STOP)
    finding = result.finding("wrong_output")
    assert (finding["threads"], finding["steps"], finding["contract"]) == (2, 2, "user_code")
    assert any(text.endswith("self.value = value") for _, text in finding["interleaving"]["rows"])
    assert not any("GIL" in note for note in finding["notes"])
    case = shutil.move(result.case("wrong_output"), tmp_path / "moved")
    shutil.rmtree(tmp_path / "app")
    assert cli("replay", case).status == 2
    replayed = cli("replay", case, "--allow-code", "--times=20")
    assert replayed.status == 1 and replayed.findings[0]["replay"] == {"hits": 20, "tries": 20}


def test_a_switch_that_the_gil_never_makes_is_named_and_a_private_case_holds_no_code(cli, tmp_path):
    source = """
        total = 0

        def predict(value):
            global total
            total += value
            return total
    """
    result = cli("run", calling(written(tmp_path, source), None), *trials(30), STOP, "--private")
    assert any("which the GIL of Python" in note for note in result.finding("wrong_output")["notes"])
    files = [path for path in result.case("wrong_output").rglob("*") if path.is_file()]
    assert files and not any("total += value" in path.read_text() for path in files)


def test_a_load_compares_what_does_not_depend_on_the_past(cli, tmp_path):
    with_wrappers(tmp_path)
    load = {"load": {"duration": "0.5s"}}
    passed = cli("run", calling(tmp_path / "correct.py", "Counter") | load)
    assert passed.status == 0 and passed.report["loads"][0]["runs"] > 0
    assert "result.number changes from call to call" in json.dumps(passed.report["gaps"])
    source = """
        calls = 0

        def predict(value):
            global calls
            calls += 1
            return value if calls < 200 else -1
    """
    assert cli("run", calling(written(tmp_path, source), None) | load).finding("wrong_output")
