import pytest

from ortstress.checks.evidence import Evidence, GaveUp
from ortstress.checks.provider_profiles import check_provider_profiles
from ortstress.model.history import History, ProviderProfile
from ortstress.model.plan import Plan, ProcessPlan, SessionPlan
from ortstress.model.providers import QNN
from ortstress.model.trial import Trial
from ortstress.profiling.qnn import read_profile

# As QNN's simulator writes them.
HEAD = """Msg Timestamp,Message,Time,Unit of Measurement,Timing Source,Event Level,Event Identifier
0,FINALIZE,39364,US,BACKEND,ROOT,QNN (finalize) time
"""
NODE = "0,NODE,2723,CYCLES,BACKEND,SUB-EVENT,a,b:OpId_17 (cycles)\n"
RUN = f"""{NODE}0,BACKEND,19352,US,BACKEND,ROOT,Accelerator (execute) time
0,EXECUTE,19881,US,BACKEND,ROOT,QNN (execute) time
"""


@pytest.fixture
def read(tmp_path):
    def profile_of(text):
        (tmp_path / "profile.csv").write_text(HEAD + text)
        return read_profile(tmp_path / "profile.csv")

    return profile_of


def test_whole_runs_add_up_in_any_order(read):
    profile = read("".join(sorted(2 * RUN.splitlines(keepends=True))))
    assert not profile.torn and profile.accelerator_us == [19352] * 2
    assert [profile.problem_with(*runs) for runs in [(2, 2, 1), (1, 1, 2), (1, 3, 1)]] == [""] * 3


@pytest.mark.parametrize(
    ("text", "words"), [(RUN, "1 executions"), (3 * RUN, "3 executions"), (2 * RUN + NODE, "3 records of the node a,b")]
)
def test_a_run_or_a_node_that_is_lost_or_doubled_is_a_problem(read, text, words):
    assert words in read(text).problem_with(2, 2, 1)


@pytest.mark.parametrize("text", [RUN[:-5], RUN[:9] + RUN, RUN[:42] + RUN, RUN[9:], RUN + "\n"])
def test_a_record_that_is_cut_or_joined_to_another_is_torn(read, text):
    assert read(text).torn


def remarks(profile, **plan):
    sessions = {"main": SessionPlan("main", "", "", 0, {}, {}, QNN, **plan)}
    evidence = Evidence(Plan(ProcessPlan(), sessions), Trial((), ()), History(provider_profiles=[profile]))
    return ["gave up" if isinstance(each, GaveUp) else each.kind for each in check_provider_profiles(evidence)]


def test_the_check_blames_overlap_only_for_what_a_serial_run_does_not_show():
    assert remarks(ProviderProfile("main")) == []
    assert remarks(ProviderProfile("main", problem="short")) == ["trace_incomplete"]
    assert remarks(ProviderProfile("main", problem="short"), serial_profile_problem="short") == ["gave up"]
    assert remarks(ProviderProfile("main", is_counted=False)) == ["gave up"]
