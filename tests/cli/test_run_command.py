import json
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.campaigns import FIND, RACE
from support.lab import Cli, scenario, trials
from support.models import one_node, save_model, tensor


def test_the_bundled_race_shows_each_guards_row(cli):
    result = cli("run", "race", "--set=search.trials=1500", "--budget=2m")
    seen = {(f["kind"], sighting["variant"]) for f in result.findings for sighting in f["variants"] if sighting["case"]}
    assert result.status == 0 and all(finding["known"] for finding in result.findings), result.text
    assert seen == {("protocol", "guard=none"), ("run_error", "guard=none"), ("run_error", "guard=double_checked")}
    messages = " ".join(finding["message"] for finding in result.findings)
    assert all(words in messages for words in ("collided", "before the profiler was ready", "had ended", "enabled_"))
    assert all(finding["replay"]["hits"] == finding["replay"]["tries"] > 0 for finding in result.findings)


def test_the_report_keeps_its_contract(tmp_path_factory):
    raced = Cli(tmp_path_factory.mktemp("a b'c"))("run", RACE, *FIND)
    report, finding = raced.report, raced.finding("run_error")
    assert (raced.status, report["format"], report["verdict"]) == (1, 1, "fail")
    assert report["trials"] >= finding["first_trial"] and report["seconds"] > finding["first_seconds"]
    assert (finding["known"], finding["case"]) == (False, "cases/run_error-1")
    assert finding["replay"]["hits"] == finding["replay"]["tries"] > 0
    assert shlex.split(finding["command"]) == ["ortstress", "replay", "out1/cases/run_error-1"]
    assert finding["command"] in raced.text and "preempted at" in raced.text
    suite = ElementTree.parse(raced.out / "junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.find("*/failure").get("type")) == ("1", "run_error")
    events = [json.loads(line)["event"] for line in (raced.out / "log.jsonl").read_text().splitlines()]
    assert (events[0], events[-1]) == ("started", "finished") and "finding" in events
    assert {path.name for path in raced.out.iterdir()} == {
        "cases",
        "junit.xml",
        "log.jsonl",
        "report.html",
        "report.json",
        "timeline.json",
    }


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--strict"], 1)])
def test_a_known_finding_fails_only_under_strict(cli, options, status):
    result = cli("run", RACE | {"known": [{"kind": "run_error", "match": "enabled_"}]}, *FIND, *options)
    assert (result.status, result.finding("run_error")["known"]) == (status, True)


@pytest.fixture(scope="module")
def oddly_named(tmp_path_factory, planted):
    """A run that fails in an output with a hostile name, and whose `known` entries match nothing."""
    cli, name = Cli(tmp_path_factory.mktemp("named")), "y\nPASS\u202e"
    node = helper.make_node("Overwrites", ["x"], [name], domain="planted")
    model = save_model(cli.folder / "m.onnx", [node], [tensor("x", [1])], [tensor(name, [1])])
    data = scenario(["run"] * 6, **planted("Overwrites") | {"model": model}, top={"known": [{}, {"kind": "hang"}]})
    return cli("run", data, "--strategy=stress", *trials(1))


@pytest.mark.slow
def test_known_entries_that_match_nothing_silence_nothing_and_are_named(oddly_named):
    assert oddly_named.status == 1
    assert "known.0 is empty" in oddly_named.text and "known.1 (kind: hang) matched nothing" in oddly_named.text


@pytest.mark.slow
def test_a_name_cannot_forge_a_line_of_the_console(oddly_named):
    assert "\nPASS\u202e" not in oddly_named.text and "y\\nPASS\\u202e" in oddly_named.text


@pytest.mark.releases
def test_the_abort_is_a_crash_with_stacks_and_a_repro_that_needs_no_ortstress(cli, release):
    python = release("1.20.1")
    result = cli("run", RACE, "--ort=1.20.1", "--set=search.stop_at=crash", "--budget=60s")
    case = shutil.move(result.case("crash"), cli.folder / "moved")
    assert "SIGABRT" in result.finding("crash")["message"] and result.finding("crash")["needs"] == [
        "overlap",
        "profiler",
    ]
    assert all(
        part in (case / "stacks.txt").read_text() for part in ("what():", "Native thread", "most recent call first")
    )
    assert cli("replay", case, "--times=3").findings[0]["replay"] == {"hits": 3, "tries": 3}
    assert subprocess.run([python, "-c", "import ortstress"], cwd="/", capture_output=True).returncode
    script = subprocess.run([python, case / "repro.py"], cwd="/", capture_output=True)
    assert script.returncode and b"enabled_ was false" in script.stdout + script.stderr


def test_a_bare_model_with_external_data_gets_a_suite_that_is_saved(cli):
    folder = cli.folder / "mes modèles"
    folder.mkdir()
    weights = [numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")]
    node, values = helper.make_node("MatMul", ["x", "w"], ["y"]), ([tensor("x", ["n", 64])], [tensor("y", ["n", 64])])
    model = save_model(folder / "m.onnx", [node], *values, weights, save_as_external_data=True, location="m.data")
    result = cli("run", model, *trials(150))
    assert result.status == 0 and len(result.report["variants"]) == 6, result.text
    assert cli("run", result.out / "scenario.yaml").report["trials"] == 150


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rcae"], "Did you mean 'race'"),
        (["race", "--set=seed"], "dotted.key=value"),
        (["race", "--strategy=exlpore"], "Did you mean 'explore'"),
        (["race", "--ort=newest"], "not an ORT release"),
        (["race", "--python=/absent/python"], "no such interpreter"),
        (["race", "--set=sessions.main.model=builtin:x"], "no built-in model"),
    ],
)
def test_bad_arguments_exit_2_and_leave_nothing_behind(cli, arguments, message):
    result = cli("run", *arguments)
    assert (result.status, message in result.text, list(cli.folder.iterdir())) == (2, True, [])


def test_gaps_end_the_console_and_fail_only_on_request(cli):
    options = "--strategy=stress", "--fail-on-gaps", *trials(3)
    result = cli("run", scenario(["run"] * 50, ["run"] * 50, dims={"batch": 512}), *options)
    assert (result.status, result.report["verdict"]) == (3, "pass")
    assert [gap["kind"] for gap in result.report["gaps"]] == ["no_controlled_trial"]
    assert result.text.splitlines()[-1].startswith("PASS, with 1 gap") and "Use --strategy auto" in result.text


def test_samples_start_from_the_working_directory_and_may_be_expanded_by_a_shell(cli):
    (cli.folder / "models").mkdir()
    model = one_node(cli.folder / "models/m.onnx", "Tanh", shape=[4])
    for number in range(5):
        np.savez(cli.folder / f"{number}.npz", x=np.full(4, number, np.float32))
    result = cli("run", model, "--samples", *(f"{number}.npz" for number in range(5)), *trials(6))
    assert result.report["coverage"]["distinct_inputs"] == 5 and "5 samples" in result.report["sessions"][0]["inputs"]


@pytest.mark.slow
@pytest.mark.parametrize("start", [".", "elsewhere"])
def test_the_saved_suite_does_not_name_the_home_folder_and_still_finds_its_files(tmp_path, start):
    home, cli = tmp_path / "marguerite", Cli(tmp_path / start)
    home.mkdir()
    cli.folder.mkdir(exist_ok=True)
    np.savez(home / "request.npz", x=np.ones(4, np.float32))
    model, env = one_node(home / "m.onnx", "Neg"), {"HOME": str(home)}
    saved = cli("run", model, f"--samples={home}/*.npz", *trials(6), env=env).out / "scenario.yaml"
    assert "marguerite" not in saved.read_text() and "~/*.npz" in saved.read_text()
    again = cli("run", saved, env=env)
    assert again.report["trials"] == 6 and "inputs are one sample" in again.text, again.text
