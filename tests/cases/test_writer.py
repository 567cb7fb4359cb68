import errno
import shutil
import sys

import pytest
from support.campaigns import run_here
from support.lab import scenario

from ortstress.cases.writer import CaseWriter
from ortstress.engine.results import Finding
from ortstress.engine.runtime import Runtime
from ortstress.explain.findings import Provenance, describe


@pytest.fixture
def failure(lab, planted):
    outcome = lab.hunt(lab.prepare(scenario(["run"], **planted("KeepsLock"))), "lock_order")
    finding = Finding("lock_order", "")
    describe(finding, outcome, outcome.symptoms[0])
    return finding, outcome.symptoms[0].cause, outcome


def fill_the_disk(monkeypatch):
    def refuse(source, target, **options):
        raise OSError(errno.ENOSPC, "No space left on device", str(source))

    monkeypatch.setattr(shutil, "copyfile", refuse)
    monkeypatch.setattr("os.link", refuse)


def test_a_full_disk_leaves_no_half_case_and_is_blamed_on_the_case(failure, tmp_path, monkeypatch):
    fill_the_disk(monkeypatch)
    with pytest.raises(OSError) as raised:
        CaseWriter(tmp_path, Runtime(sys.executable)).save(*failure)
    assert raised.value.filename == str(tmp_path / "cases/lock_order-1")
    assert list((tmp_path / "cases").iterdir()) == [] and failure[0].case is None


def test_a_rewrite_that_fails_keeps_the_earlier_case(failure, tmp_path, monkeypatch):
    writer = CaseWriter(tmp_path, Runtime(sys.executable))
    writer.save(*failure)
    before = sorted(tmp_path.rglob("*"))
    fill_the_disk(monkeypatch)
    with pytest.raises(OSError):
        writer.rewrite(*failure, Provenance(failure[2].subject))
    assert sorted(tmp_path.rglob("*")) == before and tmp_path / "cases/lock_order-1/ISSUE.md" in before


def test_a_missed_threshold_fails_with_no_watcher_and_gets_a_case_but_no_issue_against_ort(lab, tmp_path):
    load = {"duration": "200ms", "thresholds": {"min_throughput": 1e12}}
    report = run_here(lab, scenario(["run"], top={"load": load}), tmp_path)
    assert (report.verdict, [finding.count for finding in report.findings]) == ("fail", [1])
    case = tmp_path / report.findings[0].case
    assert (case / "case.json").exists() and not (case / "ISSUE.md").exists()
