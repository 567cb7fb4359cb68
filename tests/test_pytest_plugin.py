import json
import re

import pytest
from support.code import calling, with_wrappers
from support.lab import PROFILED, ROOT, scenario

TEST = """
import ortstress
from hypothesis import given, seed

@seed(1)
@given(ortstress.interleavings({scenario!r}, set={settings!r}))
def test_it(ortstress_runner, interleaving):
    ortstress_runner.check(interleaving)
"""
RUNS = ["run"] * 5
CROWD = scenario(RUNS, RUNS, RUNS, ["run", "run", "end_profiling", "run", "run"], options=PROFILED)


def run_test(pytester, data, *options, **settings):
    pytester.makepyfile(TEST.format(scenario=data, settings=settings))
    result = pytester.runpytest_subprocess(*options)
    assert "Flaky" not in result.stdout.str()
    return result


def size_of_smallest(result):
    threads, preemptions = re.search(r"<Interleaving \[(.*)\], preemptions=(\d+)>", result.stdout.str()).groups()
    return threads.count(":"), threads.count(",") + threads.count(":"), int(preemptions)


def test_hypothesis_finds_the_race_among_twenty_steps_and_shrinks_it(pytester):
    result = run_test(pytester, CROWD)
    result.stdout.fnmatch_lines(
        ["*enabled_ was false*", "*failed in 5 of 5 tries*", "*Replay it with: ortstress replay*"]
    )
    assert size_of_smallest(result) == (2, 2, 1)
    assert list(pytester.path.glob("reports/*/cases/run_error-1/case.json"))


@pytest.mark.releases
def test_it_shrinks_a_crash_too(pytester, release):
    result = run_test(pytester, CROWD, f"--ortstress-python={release('1.20.1')}")
    assert "SIGABRT" in result.stdout.str() and size_of_smallest(result) == (2, 2, 1)


def test_an_unsteady_failure_gets_a_rate(pytester, planted, monkeypatch):
    monkeypatch.setenv("PLANTED_COUNTER", str(pytester.path / "counter"))
    run_test(pytester, scenario(["run"] * 3, **planted("Unsteady"))).stdout.fnmatch_lines(["*failed in 3 of 5 tries*"])


def test_the_example_in_the_docs_passes_and_fails_without_its_guard(pytester):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/code.md").read_text(), re.DOTALL)[-1]
    pytester.makepyfile(test_guarded=example, test_bare=example.replace('"drain"', '"none"'))
    pytester.runpytest_subprocess("--hypothesis-seed=1", "test_guarded.py").assert_outcomes(passed=1)
    pytester.runpytest_subprocess("--hypothesis-seed=1", "test_bare.py").assert_outcomes(failed=1)


def test_scenario_files_are_tests(pytester):
    search = {"search": {"strategy": "explore", "trials": 200, "budget": "60s", "stop_at": "run_error"}}
    for name, guard in (("test_bare", "none"), ("test_guarded", "drain"), ("not_a_test", "none")):
        pytester.makefile(
            ".yaml",
            **{name: json.dumps(scenario(["run"], ["end_profiling"], options=PROFILED, guard=guard, top=search))},
        )
    pytester.makefile(".yaml", test_other="some: thing")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*ortstress replay*"])


def test_a_scenario_is_skipped_only_for_what_is_absent_here(pytester):
    pytester.makepyfile(dies="import os\n\ndef leave():\n    os._exit(7)")
    absent = scenario(["run"], provider="NoSuchExecutionProvider")
    dying = {"code": {"file": "dies.py"}, "actors": {"caller": {"steps": [{"call": "leave"}]}}}
    pytester.makefile(".yaml", test_absent=json.dumps(absent), test_dying=json.dumps(dying))
    pytester.runpytest_subprocess().assert_outcomes(skipped=1, failed=1)


def test_interleavings_draws_schedules_of_the_users_code(pytester):
    result = run_test(pytester, calling(with_wrappers(pytester.path) / "racy.py", "Buffer"))
    result.stdout.fnmatch_lines(["*wrong_output*", "*predict(*", "*Replay it with: ortstress replay*--allow-code"])


def test_advice_for_a_scenario_file_names_no_option_of_the_command(pytester):
    scenario = "sessions: {main: {model: 'builtin:mlp'}}\nactors: {a: {threads: 2, steps: [run]}}"
    pytester.makefile(".yaml", test_short=f"{scenario}\nsearch: {{strategy: audit}}")
    pytester.runpytest_subprocess("--ortstress-budget=1us")
    (report,) = pytester.path.glob("reports/*/report.json")
    assert "The budget ran out. Raise --ortstress-budget." in report.read_text()
