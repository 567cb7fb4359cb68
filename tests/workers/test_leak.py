import dataclasses
import itertools

import pytest
from onnx import helper
from support.lab import PROFILED, kinds, scenario, trials
from support.models import save_model, tensor
from support.operators import build_operators

from ortstress.cases.format_1 import read_trial
from ortstress.engine.memory import memory_use
from ortstress.errors import CannotRun
from ortstress.model.memory import NEW_SESSIONS, NEW_SHAPES, SAME_CALLS
from ortstress.search.rounds import Assignment, rng_for
from ortstress.search.strategies.leaks import search_leaks

RUN = ["run"]
# Looks then end by their count of calls, however busy the machine.
UNHURRIED = "search.budget=10m"


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    return build_operators("leaky.c", tmp_path_factory.mktemp("leaky"))


def many_tensors(folder, count):
    """ORT plans the memory of each tensor between the nodes, for each new shape."""
    names = ["x", *(f"v{number}" for number in range(count)), "y"]
    nodes = []
    for before, after in itertools.pairwise(names):
        nodes += [
            helper.make_node("Concat", [before, "x"], [f"{after}_long"], axis=0),
            helper.make_node("ReduceMin", [f"{after}_long"], [after]),
        ]
    return save_model(folder / "many.onnx", nodes, [tensor("x", ["length"])], [tensor("y", [1])])


def looks(lab, data):
    """The outcome of each look that the search takes, by what it varies."""
    subject = lab.prepare(data, UNHURRIED)
    search, outcome, outcomes = search_leaks(Assignment(subject, rng_for())), None, {}
    while True:
        try:
            trial = search.send(outcome)
        except StopIteration:
            return outcomes
        outcome = outcomes[trial.look.varies] = lab.runner.run(subject, trial)


def leaks(outcomes):
    assert not any(outcome.gave_up for outcome in outcomes.values())
    return [varies for varies, outcome in outcomes.items() if kinds(outcome) == ["leak"]]


@pytest.mark.parametrize(
    ("op", "varies"),
    [
        ("LeaksLittle", SAME_CALLS),
        ("LeaksUntouched", SAME_CALLS),
        ("LeaksPages", SAME_CALLS),
        ("GrowsList", SAME_CALLS),
        ("LeaksWithSession", NEW_SESSIONS),
    ],
)
def test_a_leak_is_found_and_its_twin_passes(lab, leaky, op, varies):
    assert leaks(looks(lab, scenario(RUN, **leaky(op)))) == [varies]
    assert leaks(looks(lab, scenario(RUN, **leaky(op, fixed=True)))) == []


def test_a_cache_that_fills_is_watched_until_it_rests(lab, leaky):
    outcomes = looks(lab, scenario(RUN, RUN, **leaky("FillsCache")))
    assert leaks(outcomes) == [] and outcomes[SAME_CALLS].runs > 2 * 3000


@pytest.mark.parametrize("api", ["python", "c"])
def test_ortstress_itself_keeps_nothing_for_any_step(lab, api):
    steps = ["run", "run_async", "run_iobinding", "shrink_arena", "terminate", "capture_state", "create_session"]
    keeping = [{"run_async": {"keep": ["inputs", "options"]}} if step == "run_async" else step for step in steps]
    outcomes = looks(lab, scenario(keeping, options=PROFILED | {"intra_op_num_threads": 2}, top={"api": api}))
    assert leaks(outcomes) == [] and list(outcomes) == [SAME_CALLS, NEW_SESSIONS]


def test_a_little_for_each_new_shape_is_shown_and_is_no_leak(lab):
    outcomes = looks(lab, scenario(RUN, dims={"batch": {"low": 1, "high": 1000}}))
    assert leaks(outcomes) == [] and 100 < memory_use(outcomes[NEW_SHAPES]).kept_bytes_per_call < 2000


def test_a_cache_that_grows_with_new_shapes_is_a_leak_that_memory_patterns_explain(cli):
    data = scenario(RUN, model=many_tensors(cli.folder, 100), dims={"length": {"low": 1, "high": 2000}})
    result = cli("run", data, "--strategy=stress", "--set=search.stop_at=leak", *trials(40))
    finding = result.finding("leak")
    assert "each new shape" in finding["message"] and finding["stopped_by"] == ["enable_mem_pattern"], result.text
    assert "Turning off memory patterns makes it go away" in result.text
    assert cli("replay", result.case("leak"), "--times=1").status == 1


def test_the_peak_is_what_runs_take_and_idle_is_what_stays(lab, tmp_path):
    nodes = [helper.make_node("Tile", ["x", "times"], ["wide"]), helper.make_node("ReduceMax", ["wide"], ["y"])]
    nodes.insert(0, helper.make_node("Constant", [], ["times"], value_ints=[12_500]))
    model = save_model(tmp_path / "wide.onnx", nodes, [tensor("x", [1000])], [tensor("y", [1])])

    def use(arena):
        subject = lab.prepare(scenario(RUN, model=model), f"sessions.main.options.enable_cpu_mem_arena={arena}")
        return memory_use(lab.runner.run(subject, next(search_leaks(Assignment(subject, rng_for())))))

    kept, freed = use("true"), use("false")
    assert freed.peak_mb - freed.idle_mb > 40 and kept.idle_mb - freed.idle_mb > 40


def test_a_large_model_gets_no_look_that_the_budget_cannot_afford(lab):
    subject = dataclasses.replace(lab.prepare(scenario(RUN)), creation_seconds=30.0)
    search = search_leaks(Assignment(subject, rng_for()))
    first = next(search)
    assert not first.fresh_process
    with pytest.raises(StopIteration):
        search.send(lab.runner.run(subject, first))


@pytest.mark.parametrize("is_large", [False, True])
def test_only_a_large_model_skips_the_looks_of_an_earlier_variant(lab, is_large):
    earlier = lab.prepare(scenario(RUN))
    later = dataclasses.replace(earlier)
    vars(later)["is_large"] = is_large
    looks = search_leaks(Assignment(later, rng_for(), earlier=[earlier]))
    assert (next(looks, None) is None) == is_large


def test_a_forked_child_that_is_killed_for_memory_is_no_crash_of_orts(lab, leaky):
    subject = lab.prepare(scenario(["fork"], **leaky("KilledInChild")))
    with pytest.raises(CannotRun, match="lack of memory"):
        lab.run(subject)


def test_a_leak_trial_as_the_first_release_stored_it_still_finds_its_leak(lab, leaky):
    step = {"kind": "run", "session": "main", "input": 0, "settings": {}, "pause_us": 0}
    stored = {"sessions": ["main"], "threads": [{"name": "t0", "steps": [step], "delay_us": 0}], "leak_seconds": 1.5}
    outcome = lab.runner.run(lab.prepare(scenario(RUN, **leaky("LeaksUntouched"))), read_trial({"trial": stored}))
    assert [symptom.key for symptom in outcome.symptoms] == [("leak", "")]
