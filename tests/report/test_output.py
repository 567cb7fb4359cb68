import resource

from support.campaigns import limited
from support.lab import PROFILED, scenario, trials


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
