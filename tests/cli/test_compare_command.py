import sys

import pytest
from support.lab import scenario, trials


def compare(cli, data, *arguments):
    result = cli("compare", data, *arguments, "--strategy=explore", *trials(8), "--budget=4s", "--out=compared")
    result.out = cli.folder / "compared"
    return result


@pytest.mark.releases
def test_a_fault_that_the_new_release_brings_fails_with_its_case(cli, release):
    data = scenario(["run", "run"], model="builtin:skip_layer_norm")
    result = compare(cli, data, f"--python={release('1.19.2')}", f"--python={release('1.20.0')}")
    comparison = result.report["comparison"]
    assert (result.status, comparison["old"], comparison["new"]) == (1, "1.19.2", "1.20.0")
    assert comparison["came"] and not comparison["went"] and comparison["outputs"][0]["beyond_tolerance"]
    assert (result.case("wrong_output") / "case.json").is_file()


def test_a_release_is_a_safe_upgrade_of_itself_and_has_costs_with_intervals(cli):
    result = compare(cli, scenario(["run"], ["run"]), *[f"--python={sys.executable}"] * 2)
    comparison = result.report["comparison"]
    assert (result.status, comparison["came"], comparison["outputs"][0]["largest"]) == (0, [], 0)
    assert [cost["measure"] for cost in comparison["costs"]] == ["p50_ms", "memory_mb"]
    assert all(cost["low"] <= cost["ratio"] <= cost["high"] for cost in comparison["costs"])


def test_one_release_is_bad_input(cli):
    result = compare(cli, scenario(["run"]), "--ort=1.20.1")
    assert result.status == 2 and "two releases" in result.text
