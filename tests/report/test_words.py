"""The console and JUnit, from a report that is made up here."""

from xml.etree import ElementTree

import pytest

from ortstress.campaign.events import Finished
from ortstress.engine.results import Coverage, Finding, Gap, Report, SharedWrites, VariantResult
from ortstress.model.plan import Build
from ortstress.report.console import ConsoleListener
from ortstress.report.junit import render_junit


def passed(**more):
    coverage = Coverage(distinct_inputs=4, outputs=2, outputs_compared=1, shared_writes=SharedWrites(16, 15, 0))
    gaps = [Gap("outputs_not_compared", "y is random. Ignore it."), Gap("shared_writes_not_raced", "Raise --budget.")]
    variants = [VariantResult("", trials=5)]
    return Report(
        verdict="pass", reason="no finding", trials=5, variants=variants, coverage=coverage, gaps=gaps, **more
    )


def shown(report, tmp_path, capsys):
    ConsoleListener(tmp_path)(Finished(report, []))
    return capsys.readouterr().out


def test_the_console_shows_coverage_and_gaps_and_ends_with_the_verdict(tmp_path, capsys):
    text = shown(passed(), tmp_path, capsys)
    assert all(part in text for part in ("1 of 2 outputs compared", "15 of 16 raced", "gap: y is random. Ignore it."))
    assert text.splitlines()[-1] == "PASS, with 2 gaps: no finding"


def test_a_fault_that_needs_nothing_fails_serially(tmp_path, capsys):
    finding = Finding("wrong_output", "it drifts", count=1, needs=[], node="norm", op_type="BatchNormalization")
    text = shown(Report(verdict="fail", findings=[finding]), tmp_path, capsys)
    assert "fails serially" in text and "node norm (BatchNormalization)" in text


def test_a_name_cannot_break_or_reorder_a_line(tmp_path, capsys):
    name = "x\nPASS: no finding\u202e"
    finding = Finding("crash", f"in {name}", count=1, node=name, notes=[name])
    text = shown(Report(verdict="fail", findings=[finding], notes=[name], gaps=[Gap("a", name)]), tmp_path, capsys)
    assert "\nPASS" not in text and "\u202e" not in text and text.count("x\\nPASS: no finding\\u202e") == 5


@pytest.mark.parametrize(("fail_on_gaps", "counted"), [(False, "skipped"), (True, "errors")])
def test_junit_has_a_case_for_each_gap_and_the_coverage_as_properties(fail_on_gaps, counted):
    suite = ElementTree.fromstring(render_junit(passed(fail_on_gaps=fail_on_gaps))).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get(counted)) == ("3", "0", "2")
    assert suite.find("properties/property[@name='coverage.shared_writes.raced']").get("value") == "15"


@pytest.mark.parametrize("is_weak", [False, True])
def test_a_pass_on_a_processor_that_reorders_memory_says_that_this_was_not_explored(tmp_path, capsys, is_weak):
    build = Build("1.32.0", "ort.so", "identity", "", (), "3.11", "instructions", orders_memory_weakly=is_weak)
    verdict = shown(passed(ort=build), tmp_path, capsys).splitlines()[-1]
    assert verdict.startswith("PASS, with 2 gaps") and ("memory ordering was not explored" in verdict) is is_weak
