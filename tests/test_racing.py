from xml.etree import ElementTree

import pytest
from support.code import with_wrappers

import ortstress

TESTS = """
    import functools
    import numpy as np
    import ortstress
    import pytest
    import correct, racy

    def test_racy():
        ortstress.race(racy.Batcher, lambda s: s.predict(1), lambda s: s.predict(2), trials=40)

    @pytest.mark.parametrize("kind", [correct.Batcher])
    def test_what_the_functions_capture_reaches_the_worker(kind, tmp_path):
        values, seen = np.float32([3, 4]), []

        def make():
            assert tmp_path.is_dir()
            return kind()

        def ask(service, index):
            seen.append(float(service.predict(values[index])[0]))

        def check(service):
            assert sorted(seen) == [6, 8, 8]

        second = [lambda s, index=1: ask(s, index)] * 2
        assert ortstress.race(make, functools.partial(ask, index=0), second, check=check, trials=10).trials == 10
"""


def test_a_test_races_its_own_functions(pytester):
    with_wrappers(pytester.path)
    pytester.makepyfile(TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*wrong_output*", "*thread 1*thread 2*", "*self.answers.get()*", "*--allow-code*"])
    assert [path.name for path in pytester.path.glob("reports/*")] == ["race-Batcher"]


def test_a_captured_object_that_cannot_be_sent_is_named():
    lock = object()
    with pytest.raises(
        ortstress.OrtStressError, match=r"`lock`, which .* captures, is an instance of object.*set-up function"
    ):
        ortstress.race(list, lambda state: state.append(lock))


GAPS = """
    import ortstress
    import pytest

    def race(**more):
        return ortstress.race(list, lambda s: len(s), lambda s: (len(s), object()), **more)

    def test_a_gap_warns():
        with pytest.warns(UserWarning, match="cannot be compared"):
            assert race().gaps

    def test_a_gap_fails_on_request():
        with pytest.raises(AssertionError, match="(?s)left gaps.*cannot be compared"):
            race(fail_on_gaps=True)

    def test_no_gap_passes():
        assert ortstress.race(list, len, len, fail_on_gaps=True).complete
"""


def test_gaps_warn_or_fail(pytester):
    pytester.makepyfile(GAPS)
    pytester.runpytest_subprocess().assert_outcomes(passed=3)


WARM = """
    import importlib, os, pathlib
    import ortstress
    import pytest
    import counter

    def race():
        return ortstress.race(counter.Counter, counter.add, counter.add, check=counter.is_two)

    def test_a_warm_worker_sees_what_has_changed(monkeypatch):
        assert race().complete
        monkeypatch.setenv("UNLOCKED", "1")
        with pytest.raises(AssertionError, match="check fails"):
            race()
        file = pathlib.Path(counter.__file__)
        file.write_text(file.read_text().replace("UNLOCKED", "ANOTHER_NAME"))
        assert race().complete
"""
COUNTER = """
    import contextlib, os, threading

    class Counter:
        def __init__(self):
            self.value, self.lock = 0, contextlib.nullcontext() if "UNLOCKED" in os.environ else threading.Lock()

    def add(counter):
        with counter.lock:
            counter.value += 1

    def is_two(counter):
        return counter.value == 2
"""


def test_races_share_a_worker_only_while_the_code_and_the_environment_stay(pytester):
    pytester.makepyfile(WARM, counter=COUNTER)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


IN_CI = """
    import ortstress

    def test_nothing_is_returned():
        ortstress.race(list, lambda s: None, lambda s: s.clear())

    def test_gaps_are_accepted():
        passed = ortstress.race(list, lambda s: None, lambda s: s.clear(), fail_on_gaps=False)
        assert (passed.report / "report.html").exists()
"""


def test_pytests_options_fail_on_gaps_and_keep_reports_and_junit_has_the_properties(pytester):
    pytester.makepyfile(IN_CI)
    result = pytester.runpytest_subprocess("--ortstress-fail-on-gaps", "--ortstress-keep-reports", "--junitxml=j.xml")
    result.assert_outcomes(passed=1, failed=1)
    for case in ElementTree.parse(pytester.path / "j.xml").iter("testcase"):
        properties = {each.get("name"): each.get("value") for each in case.iter("property")}
        assert (properties["ortstress.verdict"], properties["ortstress.gaps"]) == ("pass", "1")
        assert "return nothing" in properties["ortstress.gap.1.outputs_not_compared"]
        assert int(properties["ortstress.coverage.trials_by_strategy.shared_state"]) > 0
        assert (pytester.path / properties["ortstress.report"] / "report.json").exists()
