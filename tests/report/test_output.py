import json
import resource
from xml.etree import ElementTree

import pytest
from support.campaigns import limited, variants_from
from support.lab import PROFILED, scenario, trials

from ortstress.campaign.events import Bus, Finished
from ortstress.campaign.run import Run
from ortstress.campaign.tally import Tally
from ortstress.engine.results import Finding, Report, VariantResult
from ortstress.errors import BadInput
from ortstress.report.files import ReportFiles
from ortstress.report.junit import render_junit
from ortstress.report.output import open_output

PYTESTS = '<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" tests="1" /></testsuites>'


def test_an_unwritable_out_is_refused_before_any_work(cli):
    (cli.folder / "file").write_text("mine")
    result = cli("run", "race", "--out=file/below")
    assert result.status == 2 and "Choose another folder" in result.text


def test_out_never_replaces_or_deletes_a_users_files(cli):
    mine = [cli.folder / "here" / name for name in ("notes.txt", "cases/run_error-1/mine.txt", "report.json")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    data = scenario(["run"], ["end_profiling"], options=PROFILED)
    assert cli("run", data, "--out=here").status == 2 and mine[-1].read_text() == "mine"
    mine.pop().unlink()
    assert [cli("run", data, "--out=here", "--set=search.stop_at=run_error").status for _ in range(2)] == [1, 1]
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert len(list((cli.folder / "here/cases").iterdir())) == 3


def test_a_report_that_cannot_be_written_is_a_clear_error(cli):
    # Under the limit are a worker's journal and report.json. Over it is the timeline of 600 steps.
    result = cli(
        "run",
        scenario(["run"] * 600),
        "--strategy=stress",
        *trials(1),
        preexec_fn=limited(resource.RLIMIT_FSIZE, 45_000),
    )
    assert result.status == 3 and "Check the space" in result.text and result.report["trials"] == 1


@pytest.mark.parametrize("name", ["junit.xml", "report.html", "timeline.json", "log.jsonl", "attach.json"])
def test_a_report_of_ours_does_not_make_the_files_beside_it_ours(tmp_path, name):
    ReportFiles(tmp_path)(Finished(Report(), []))
    assert open_output(tmp_path, "again") == tmp_path
    (tmp_path / name).write_text(PYTESTS)
    with pytest.raises(BadInput, match=f"{name} is there, and is not from ortstress"):
        open_output(tmp_path, "again")


def test_a_junit_file_that_appears_during_the_run_stays_and_ours_goes_beside_it(tmp_path):
    files = ReportFiles(open_output(tmp_path, "run"))
    (tmp_path / "junit.xml").write_text(PYTESTS)
    files(Finished(Report(name="ours"), []))
    assert (tmp_path / "junit.xml").read_text() == PYTESTS
    assert ElementTree.parse(tmp_path / "junit-ortstress-1.xml").find("testsuite").get("name") == "ours"


def skipped_in(report):
    cases = ElementTree.fromstring(render_junit(report)).iter("testcase")
    return {case.get("name"): case.find("skipped") is not None for case in cases if case.get("name") != "verdict"}


def test_a_variant_that_never_ran_is_a_skip():
    report = Report(variants=[VariantResult("ran", trials=1), VariantResult("never")])
    assert skipped_in(report) == {"ran": False, "never": True}


def test_so_is_each_variant_of_a_run_that_ended_in_set_up():
    variants = variants_from(scenario(["run"], top={"matrix": {"seed": [1, 2]}}))
    assert skipped_in(Run(variants, Tally(Bus())).conclude("interrupted").report) == {"seed=1": True, "seed=2": True}


def test_reports_give_paths_from_the_working_directory_or_the_home_folder(tmp_path, monkeypatch):
    project = tmp_path / "marguerite/project"
    project.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project.parent))
    monkeypatch.chdir(project)
    finding = Finding("crash", f"in {project}/app/a.py", count=1, stderr=f'File "{project.parent}/lib/b.py"')
    ReportFiles(project)(Finished(Report(findings=[finding]), []))
    (written,) = json.loads((project / "report.json").read_text())["findings"]
    assert (written["message"], written["stderr"]) == ("in app/a.py", 'File "~/lib/b.py"')
    assert [path.name for path in project.iterdir() if "marguerite" in path.read_text()] == []
