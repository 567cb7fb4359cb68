import re

import pytest
from support.code import with_wrappers
from support.lab import ROOT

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


def test_the_example_in_the_docs_fails(pytester):
    with_wrappers(pytester.path)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/code.md").read_text(), re.DOTALL)[1]
    pytester.makepyfile(example)
    pytester.runpytest_subprocess("--ortstress-budget=2m").stdout.fnmatch_lines(["*wrong_output*", "*1 failed*"])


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
        return ortstress.race(list, lambda s: len(s), lambda s: len(s) + 1, **more)

    def test_a_gap_warns():
        with pytest.warns(UserWarning, match="used its trials. Raise race's `trials`"):
            assert race(trials=2).gaps

    def test_a_gap_fails_on_request():
        with pytest.raises(AssertionError, match="(?s)left gaps.*Raise race's `trials`"):
            race(trials=2, fail_on_gaps=True)

    def test_no_gap_passes():
        assert race(trials=120, fail_on_gaps=True).gaps == ()
"""


def test_gaps_warn_or_fail_and_name_the_arguments_of_race(pytester):
    pytester.makepyfile(GAPS)
    pytester.runpytest_subprocess().assert_outcomes(passed=3)
