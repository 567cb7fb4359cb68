import pytest

from ortstress.campaign.bisect import confidence
from ortstress.engine.results import Rate


@pytest.mark.releases
def test_bisect_names_the_release_that_fixed_it(cli, release):
    release("1.30.0")
    result = cli("bisect", "known/unescaped-node-name", "--bad=1.30.0", "--good=1.32.0", "--budget=1s")
    assert "Fixed in 1.31.0: the last release with this trace_invalid is 1.30.0" in result.text


def test_confidence_grows_with_clean_trials_and_falls_with_a_rare_fault():
    assert confidence([Rate(5, 5), Rate(0, 100)]) > 0.999
    assert confidence([Rate(1, 1000), Rate(0, 100)]) < 0.2 < confidence([Rate(1, 1000), Rate(0, 5000)]) < 0.95
