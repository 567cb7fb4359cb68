from ortstress.campaign.sweep.summary import Summary
from ortstress.engine.results import Finding, Gap, Rate, Report


def summed(*findings):
    """One model for each finding and its cause."""
    summary = Summary(Report())
    for number, (finding, cause) in enumerate(findings):
        summary.add(number, f"m{number}", Report(verdict="fail", findings=[finding]), [cause], f"models/{number}")
    return summary.report()


def wrong(op_type="", hits=1):
    return Finding("wrong_output", "", count=2, case="cases/1", replay=Rate(hits, 20), op_type=op_type)


def test_one_operators_fault_in_two_models_is_one_finding_with_the_steadier_case():
    (finding,) = summed((wrong("ScatterND"), "output 'a'"), (wrong("ScatterND", hits=20), "output 'b'")).findings
    assert (finding.case, finding.count) == ("models/1/cases/1", 4)
    assert [sighting.variant for sighting in finding.variants] == ["m0", "m1"]


def test_faults_of_different_operators_stay_apart():
    assert len(summed((wrong("ScatterND"), "output 'y'"), (wrong("Conv"), "output 'y'")).findings) == 2


def test_faults_with_no_known_place_stay_apart():
    assert len(summed((wrong(), "output 'y'"), (wrong(), "output 'y'")).findings) == 2


def test_an_error_merges_by_its_message():
    assert len(summed(*[(Finding("run_error", ""), "enabled_ was false")] * 2).findings) == 1


def test_rows_keep_the_order_of_the_models_and_gaps_merge_by_kind():
    summary = Summary(Report())
    for number in (2, 1):
        summary.add(number, f"m{number}", Report(gaps=[Gap("nodes_not_run", "why")]), [], None)
    report = summary.report()
    assert [(row.name, row.gaps) for row in report.models] == [("m1", ["nodes_not_run"]), ("m2", ["nodes_not_run"])]
    assert report.gaps == [Gap("nodes_not_run", "In 2 models, such as m2: why")]
