import json
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.lab import COMMAND, PROFILED, ROOT, Cli, scenario, trials
from support.models import save_model, tensor

from ortstress.campaign.bisect import confidence
from ortstress.engine.results import Rate

RACE = scenario(["run", "run"], ["end_profiling"], options=PROFILED)
FIND = "--strategy=explore", "--set=search.stop_at=run_error", "--budget=60s"


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    return Cli(tmp_path_factory.mktemp("a b'c"))("run", RACE, *FIND)


def test_the_bundled_race_shows_each_guards_row(cli):
    result = cli("run", "race", "--set=search.trials=1500", "--budget=2m")
    seen = {(f["kind"], sighting["variant"]) for f in result.findings for sighting in f["variants"] if sighting["case"]}
    assert result.status == 0 and all(finding["known"] for finding in result.findings), result.text
    assert seen == {("protocol", "guard=none"), ("run_error", "guard=none"), ("run_error", "guard=double_checked")}
    messages = " ".join(finding["message"] for finding in result.findings)
    assert all(words in messages for words in ("collided", "before the profiler was ready", "had ended", "enabled_"))
    assert all(finding["replay"]["hits"] == finding["replay"]["tries"] > 0 for finding in result.findings)


def test_the_report_keeps_its_contract(raced):
    report, finding = raced.report, raced.finding("run_error")
    assert (raced.status, report["format"], report["verdict"]) == (1, 1, "fail")
    assert report["trials"] >= finding["first_trial"] and report["seconds"] > finding["first_seconds"]
    assert (finding["known"], finding["case"], finding["replay"]) == (
        False,
        "cases/run_error-1",
        {"hits": 20, "tries": 20},
    )
    assert shlex.split(finding["command"]) == ["ortstress", "replay", str(raced.case("run_error"))]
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


def test_threads_that_never_overlap_are_inconclusive(cli):
    result = cli("run", scenario(["run"], [{"sleep": "500ms"}, "run"]), "--strategy=stress", *trials(1))
    assert (result.status, result.report["verdict"]) == (3, "inconclusive") and "no calls overlapped" in result.text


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


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda case: (case / "case.json").write_text('{"format": 2}'), "Upgrade"),
        (lambda case: (case / "case.json").write_text("{"), "damaged"),
        (
            lambda case: (case / "case.json").write_text(
                (case / "case.json").read_text().replace('"order": [', '"order": [9,')
            ),
            "each thread once",
        ),
        (lambda case: np.savez(case / "session-0/inputs-0.npz", np.array([{}], object)), "pickled"),
        (lambda case: (case / "session-0/model.onnx").unlink(), "no file"),
    ],
)
def test_a_damaged_case_is_bad_input(raced, cli, damage, message):
    damage(shutil.copytree(raced.case("run_error"), cli.folder / "case"))
    result = cli("replay", "case")
    assert result.status == 2 and message in result.text


def test_a_cases_native_library_loads_only_when_allowed_and_private_leaves_the_model_out(cli, planted):
    found = cli("run", scenario(["run"], **planted("KeepsLock")), "--strategy=explore", "--private", *trials(3))
    case = found.case("lock_order")
    assert not [path for path in case.rglob("*") if path.suffix in (".onnx", ".npz", ".npy")]
    assert "--allow-native" in cli("replay", case).text
    assert "copy the model to" in cli("replay", case, "--allow-native").text
    shutil.copy(planted("KeepsLock")["model"], case / "session-0/model.onnx")
    assert cli("replay", case, "--allow-native", "--times=1").status == 1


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


@pytest.mark.releases
def test_bisect_names_the_release_that_fixed_it(cli, release):
    release("1.30.0")
    result = cli("bisect", "known/unescaped-node-name", "--bad=1.30.0", "--good=1.32.0", "--budget=1s")
    assert "Fixed in 1.31.0: the last release with this trace_invalid is 1.30.0" in result.text


def test_confidence_grows_with_clean_trials_and_falls_with_a_rare_fault():
    assert confidence([Rate(5, 5), Rate(0, 100)]) > 0.999
    assert confidence([Rate(1, 1000), Rate(0, 100)]) < 0.2 < confidence([Rate(1, 1000), Rate(0, 5000)]) < 0.95


def test_a_bare_model_with_external_data_gets_a_suite_that_is_saved(cli):
    folder = cli.folder / "mes modèles"
    folder.mkdir()
    weights = [numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")]
    node, values = helper.make_node("MatMul", ["x", "w"], ["y"]), ([tensor("x", ["n", 64])], [tensor("y", ["n", 64])])
    model = save_model(folder / "m.onnx", [node], *values, weights, save_as_external_data=True, location="m.data")
    result = cli("run", model, *trials(150))
    assert result.status == 0 and len(result.report["variants"]) == 6, result.text
    assert cli("run", result.out / "scenario.yaml").report["trials"] == 150


def test_findings_and_trials_do_not_depend_on_the_number_of_workers(cli):
    data = scenario(["start_profiling"], ["start_profiling"], ["run"])
    results = [cli("run", data, "--strategy=explore", f"-j{jobs}", *trials(150)) for jobs in (1, 3)]
    one, three = ({f["message"] for f in result.findings} for result in results)
    assert one == three and one
    assert (
        results[0].report["coverage"]["trials_by_strategy"].keys()
        == results[1].report["coverage"]["trials_by_strategy"].keys()
    )


def test_statistics_are_merged_across_workers_and_sampling_leaves_the_checks_alone(cli):
    top = {"profiling": {"enabled": True, "sampling_rate": 0.5, "custom_tags": {"a": "b"}}}
    report = cli("run", scenario(["run"], ["run"], top=top), "--strategy=explore", "-j2", *trials(100)).report
    assert (report["statistics"]["runs"], report["variants"][0]["traces"]) == (report["runs"], 100)
    assert 0 < report["statistics"]["sampled_runs"] < report["runs"] and report["statistics"]["tags"] == {"a": "b"}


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


def test_help_imports_nothing_heavy():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    modules = {line.rpartition("|")[2].strip() for line in imported.stderr.splitlines()}
    assert "Usage" in imported.stdout and "typer" in modules
    assert modules.isdisjoint({"onnxruntime", "onnx", "hypothesis", "numpy"})


def test_the_supervisor_never_loads_ort(cli):
    result = cli("run", scenario(["run"]), *trials(1), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.status == 0 and "ortstress.campaign.run" in result.text and " onnxruntime\n" not in result.text


def test_doctor_tries_things_out(cli):
    text = subprocess.check_output([*COMMAND, "doctor"], text=True)
    assert "ok  scheduler" in text and "ok  C API" in text and "no  CUDA graphs" in text
