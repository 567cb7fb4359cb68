import json
from collections import Counter

from support.campaigns import run_here
from support.lab import scenario, trials


def test_findings_and_trials_do_not_depend_on_the_number_of_workers(cli):
    data = scenario(["start_profiling"], ["start_profiling"], ["run"])

    def search(jobs):
        result = cli("run", data, "--strategy=explore", f"-j{jobs}", "--log-level=verbose", *trials(100))
        events = map(json.loads, (result.out / "log.jsonl").read_text().splitlines())
        tried = Counter((event["strategy"], event["digest"]) for event in events if event["event"] == "trial")
        return tried, {finding["message"] for finding in result.findings}

    (tried_by_one, found_by_one), (tried_by_three, found_by_three) = search(1), search(3)
    assert tried_by_one.total() == tried_by_three.total() == 100
    # The others follow ORT's own instructions, which vary from process to process, or take over from one that does.
    blind = [
        {key: n for key, n in tried.items() if key[0] in ("hypothesis",)} for tried in (tried_by_one, tried_by_three)
    ]
    assert blind[0] == blind[1] and blind[0]
    assert {strategy for strategy, _ in tried_by_one} == {strategy for strategy, _ in tried_by_three}
    assert found_by_one == found_by_three and found_by_one


def test_the_budget_cuts_a_long_trial_short(lab):
    data = scenario(["run", {"sleep": "1h"}], ["run"], top={"search": {"strategy": "stress", "budget": "100ms"}})
    report = run_here(lab, data)
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert "cut short" in report.notes[-1]
    assert lab.run(lab.prepare(scenario(["run"]))).runs == 1


def test_a_hang_that_outlasts_the_budget_is_still_found(lab, planted):
    data = scenario(["run"] * 8, **planted("Hang"), top={"search": {"strategy": "stress", "budget": "100ms"}})
    assert [finding.kind for finding in run_here(lab, data).findings] == ["hang"]


def test_statistics_are_merged_across_workers_and_sampling_leaves_the_checks_alone(cli):
    top = {"profiling": {"enabled": True, "sampling_rate": 0.5, "custom_tags": {"a": "b"}}}
    report = cli("run", scenario(["run"], ["run"], top=top), "--strategy=explore", "-j2", *trials(100)).report
    assert (report["statistics"]["runs"], report["variants"][0]["traces"]) == (report["runs"], 100)
    assert 0 < report["statistics"]["sampled_runs"] < report["runs"] and report["statistics"]["tags"] == {"a": "b"}
