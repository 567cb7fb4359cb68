"""The directed search, on real ORT with the operators of support/racy.cc."""

import resource

import pytest
from support.lab import ONE_THREAD, PROFILED, kinds, replays, scenario, trials
from support.racy import DEEPER_RACES, RACES

from ortstress.model.sites import is_in_other_library
from ortstress.search.portfolio import Portfolio, make_searchers

# Where depth is not what is tested. benchmarks/planted.py runs all of them at 300 nodes.
FEW_NODES = 8
TWO_RUNS = ["run"], ["run"]


def whole_search(lab, data):
    """What the directed search explored, and the outcomes in which something failed."""
    portfolio = Portfolio(make_searchers([lab.prepare(data)], "audit", 1, None))
    failures = [outcome for _, outcome in portfolio.outcomes(lab.runner.run_some) if outcome.symptoms]
    return portfolio.explored, failures


@pytest.mark.parametrize("op", RACES)
def test_a_race_deep_in_a_model_is_found_within_fifty_trials_and_replays(lab, racy, op):
    found = lab.hunt(lab.prepare(scenario(*TWO_RUNS, **racy.session(op))), trials=50, strategy="auto")
    assert (found.trial.target.node, found.trial.target.op_type) == ("planted", op)
    assert is_in_other_library(found.trial.target.site)
    assert replays(lab, found, 2) == 2


@pytest.mark.parametrize("op", RACES)
def test_its_corrected_twin_passes(lab, racy, op):
    subject = lab.prepare(scenario(*TWO_RUNS, **racy.session(op, fixed=True, nodes=FEW_NODES)))
    assert lab.hunt(subject, trials=40, strategy="audit") is None


@pytest.mark.parametrize(
    ("op", "memory", "locking"),
    [
        ("ScratchMember", "heap", "none"),
        ("UnderReadersLock", "heap", "reader"),
        ("StaticScratch", "global", "differing"),
        ("BorrowedInput", "input", "none"),
    ],
)
def test_the_c_api_is_audited_too_and_tells_memory_and_locks(lab, racy, op, memory, locking):
    subject = lab.prepare(scenario(*TWO_RUNS, top={"api": "c"}, **racy.session(op, nodes=FEW_NODES)))
    target = lab.hunt(subject, trials=50, strategy="audit").trial.target
    assert (target.memory, target.locking) == (memory, locking)


@pytest.mark.parametrize(("fixed", "expected"), [(False, ["hang"]), (True, None)])
def test_a_rival_is_stopped_in_code_that_only_contention_reaches(lab, racy, fixed, expected):
    subject = lab.prepare(scenario(*TWO_RUNS, **racy.session("LostWakeUp", fixed, FEW_NODES)))
    found = lab.hunt(subject, trials=30, strategy="audit")
    assert (found and kinds(found)) == expected


def test_an_unlocked_write_that_does_no_harm_is_a_lead_and_no_finding(cli, racy):
    result = cli("run", scenario(*TWO_RUNS, **racy.session("Statistics", nodes=FEW_NODES)), "--strategy=audit")
    writes = result.report["coverage"]["shared_writes"]
    assert (result.status, writes["unlocked"], writes["raced"]) == (0, 1, writes["seen"])
    assert [lead["node"] for lead in result.report["leads"]] == ["planted"]
    assert "1 made with no lock held" in result.text


def test_a_finding_names_the_write_and_its_node(cli, racy):
    data = scenario(*TWO_RUNS, top={"search": {"stop_at": ["wrong_output"]}}, **racy.session("LazyTable", nodes=4))
    result = cli("run", data, *trials(50))
    finding = result.finding("wrong_output")
    assert (finding["node"], finding["op_type"]) == ("planted", "LazyTable")
    assert "LazyTable" in finding["function"]


def test_writes_that_the_budget_left_unraced_are_a_gap(cli):
    result = cli("run", scenario(*TWO_RUNS), "--strategy=audit", *trials(3))
    writes = result.report["coverage"]["shared_writes"]
    assert writes["raced"] < writes["seen"]
    assert "shared_writes_not_raced" in [gap["kind"] for gap in result.report["gaps"]]


def test_where_the_audit_cannot_run_that_is_said_and_the_search_goes_on(cli):
    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (32 << 30, 32 << 30))

    result = cli("run", scenario(*TWO_RUNS), "--strategy=explore", *trials(30), preexec_fn=limit_address_space)
    assert (result.status, result.report["trials"]) == (0, 30)
    assert "ulimit -v" in result.text


@pytest.mark.parametrize("api", ["python", "c"])
def test_a_correct_model_has_every_write_raced_and_none_unlocked(lab, api):
    explored, failures = whole_search(lab, scenario(*TWO_RUNS, model="builtin:conv", top={"api": api}))
    assert not failures and not explored.audit_problem
    assert len(explored.writes) > 5
    assert all(write.raced and not write.is_unlocked for write in explored.writes.values())


def test_profiling_calls_and_session_creation_are_audited(lab):
    steps = ["create_session", "start_profiling", "end_profiling"]
    explored, failures = whole_search(lab, scenario(["run"], steps, guard="drain"))
    assert not failures
    assert {write.step for write in explored.writes.values()} >= {"run", "create_session", "end_profiling"}


def test_the_reader_of_a_locked_write_is_stopped_too(lab):
    subject = lab.prepare(scenario(["run"], ["end_profiling"], options=PROFILED))
    assert lab.hunt(subject, "run_error", trials=20, strategy="audit", match="enabled_ was false")


@pytest.mark.releases
def test_on_1_20_0_two_first_runs_race_with_identical_inputs(new_lab, release):
    lab = new_lab(release("1.20.0"))
    inputs = {name: {"value": value} for name, value in {"x": 1, "skip": 2, "gamma": 3, "beta": 4}.items()}
    data = scenario(*TWO_RUNS, model="builtin:skip_layer_norm", options=ONE_THREAD, inputs=inputs)
    found = lab.hunt(lab.prepare(data), trials=50, strategy="audit")
    assert found.trial.target.op_type == "SkipLayerNormalization"
    assert replays(lab, found, 5) == 5


@pytest.mark.releases
@pytest.mark.parametrize("version", ["1.16.3", "1.20.1"])
def test_on_old_releases_inlined_locks_are_not_taken_for_none(new_lab, release, version):
    explored, failures = whole_search(new_lab(release(version)), scenario(*TWO_RUNS))
    assert not failures and not explored.audit_problem
    assert "exclusive" in {write.locking for write in explored.writes.values()}
    assert all(write.raced for write in explored.writes.values())


@pytest.mark.releases
def test_a_focus_on_nodes_races_orts_other_writes_in_far_fewer_trials(new_lab, release):
    lab = new_lab(release("1.20.0"))
    subject = lab.prepare(scenario(*TWO_RUNS), "search.focus=nodes")
    portfolio = Portfolio(make_searchers([subject], "audit", 1, None))
    # With `all`, the unlocked counters of this release's Run take over a hundred.
    assert len(list(portfolio.outcomes(lab.runner.run_some))) < 30
    writes = portfolio.explored.writes.values()
    assert any(write.is_unlocked for write in writes) and all(write.raced for write in writes)


@pytest.mark.parametrize("op", DEEPER_RACES)
def test_races_that_need_more_than_one_stop_are_found_and_their_twins_are_quiet(lab, racy, op):
    callers = [["run"]] * DEEPER_RACES[op]
    subject, twin = (lab.prepare(scenario(*callers, **racy.session(op, fixed, nodes=4))) for fixed in (False, True))
    assert replays(lab, lab.hunt(subject, trials=80, strategy="audit"), times=3) == 3
    assert lab.hunt(twin, trials=40, strategy="audit") is None
