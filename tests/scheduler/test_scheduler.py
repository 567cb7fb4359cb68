import dataclasses

import pytest
from support.lab import PROFILED, kinds, points_of, replays, scenario, schedule

from ortstress.engine.results import Finding
from ortstress.explain.findings import Entry
from ortstress.explain.shrink import shrink
from ortstress.explain.triage import Triage
from ortstress.model.sites import module_of
from ortstress.search.hunt import Reproducer
from ortstress.search.portfolio import Portfolio, make_searchers

NARROW = "enabled_ was false"
MODELS = ["mlp", "conv", "branching", "control_flow"]


def run_against_end(model="mlp", **session):
    return scenario(["run"], ["end_profiling"], model=f"builtin:{model}", options=PROFILED, **session)


def test_threads_run_in_the_schedules_order(lab):
    subject = lab.prepare(scenario(*[["run", "run"]] * 3))
    calls = lab.run(subject, schedule=schedule([2, 0, 1], (2, 1, None))).history.calls
    assert [call.thread for call in sorted(calls, key=lambda call: call.begin)] == [2, 0, 0, 1, 1, 2, -1]


def test_a_preemption_puts_one_run_wholly_inside_another(lab):
    subject = lab.prepare(scenario(["run"], ["run"]))
    clock = [point for point in points_of(lab, subject) if module_of(point.site) == 1]
    outcomes = [lab.run(subject, schedule=schedule([0, 1], (0, 0, at))) for at in clock]
    assert not any(outcome.symptoms or outcome.history.control_losses for outcome in outcomes)
    nested = [a.begin < b.begin < b.end < a.end for a, b, _ in (outcome.history.calls for outcome in outcomes)]
    # Not all: at some points the first holds the GIL or the arena's mutex, and the second must wait.
    assert 0 < sum(nested) < len(nested)


@pytest.mark.parametrize("api", ["python", "c"])
@pytest.mark.parametrize("model", MODELS)
def test_the_narrow_race_is_found_blind_and_replays_in_new_processes(lab, model, api):
    found = lab.hunt(lab.prepare(run_against_end(model, top={"api": api})), "run_error", match=NARROW)
    assert replays(lab, found, 5) == 5


@pytest.mark.releases
@pytest.mark.parametrize("version", ["1.22.1", "1.26.0"])
def test_the_narrow_race_on_other_releases(new_lab, release, version):
    lab = new_lab(release(version))
    assert all(lab.hunt(lab.prepare(run_against_end(model)), "run_error", match=NARROW) for model in MODELS)


@pytest.mark.releases
def test_on_1_20_the_abort_replays_and_its_own_locks_cause_no_false_hang(new_lab, release):
    lab = new_lab(release("1.20.1"))
    found = lab.hunt(lab.prepare(run_against_end()), "crash")
    assert "SIGABRT" in found.symptoms[0].message and replays(lab, found) == 10
    assert lab.hunt(lab.prepare(run_against_end(guard="drain"), "actors.t0.threads=2"), trials=400) is None


WINDOWS = scenario(["run", "run"], ["start_profiling", "end_profiling"], ["start_profiling", "end_profiling"])


def causes_found(lab, guard, trials):
    causes = set()
    reproducer = Reproducer(
        lab.runner, lambda symptom: False, lambda outcome: causes.update(s.cause for s in outcome.symptoms)
    )
    reproducer.search([lab.prepare(WINDOWS, f"sessions.main.guard={guard}")], "explore", float("inf"), trials=trials)
    return {NARROW if NARROW in cause else cause for cause in causes}


@pytest.mark.parametrize(
    ("guard", "expected"),
    [("none", {"collision", "early", "late", NARROW}), ("double_checked", {NARROW}), ("drain", set())],
)
def test_each_guard_fails_as_its_design_predicts(lab, guard, expected):
    found = causes_found(lab, guard, 700)
    assert found == expected or (guard == "none" and found == expected | {"not linearizable"})


def test_without_hooks_the_guards_are_still_explored(new_lab, monkeypatch):
    monkeypatch.setenv("ORTSTRESS_CONTROL", "steps")
    lab = new_lab()
    assert causes_found(lab, "none", 200) >= {"collision", "early", "late"}
    assert causes_found(lab, "drain", 200) == set()


@pytest.mark.parametrize(
    ("op", "kind", "words", "preemptions"),
    [
        ("CheckThenUse", "crash", "SIGSEGV", 1),
        ("LostUpdate", "wrong_output", "differs", 1),
        ("TwoPreemptions", "wrong_output", "differs", 2),
        ("LockInversion", "lock_order", "cycle", 0),
        ("LockInversion", "hang", "for a mutex, which t0 holds", 1),
        ("KeepsLock", "lock_order", "still holding", 0),
    ],
)
def test_a_planted_fault_is_found(lab, planted, op, kind, words, preemptions):
    found = lab.hunt(lab.prepare(scenario(["run"], ["run"], **planted(op))), kind, trials=6000, match=words)

    def fails(trial):
        return any(
            each.kind == kind and words in each.message for each in lab.runner.run(found.subject, trial).symptoms
        )

    assert len(shrink(found.trial, fails, lambda: False).schedule.preemptions) == preemptions
    assert replays(lab, found, 3) == 3


@pytest.mark.parametrize("op", ["CheckThenUse", "LostUpdate", "TwoPreemptions", "LockInversion", "KeepsLock"])
def test_its_corrected_twin_passes(lab, planted, op):
    assert lab.hunt(lab.prepare(scenario(["run"], ["run"], **planted(op, fixed=True))), trials=800) is None


def test_new_mutexes_at_old_addresses_make_no_cycle(lab, planted):
    outcome = lab.run(lab.prepare(scenario(["run", "run"], **planted("ReusedAddresses"))), schedule=schedule([0]))
    assert len(outcome.history.acquisitions) >= 2 and not outcome.symptoms


@pytest.mark.parametrize("op", ["SpinLock", "Semaphore", "PipeLock"])
def test_a_parked_holder_causes_no_hang_and_no_loss_of_control(lab, planted, op):
    subject = lab.prepare(scenario(["run"], ["run"], **planted(op)))
    inside = [point for point in points_of(lab, subject) if module_of(point.site) == 2][1]
    outcome = lab.run(subject, schedule=schedule([0, 1], (0, 0, inside)))
    assert (kinds(outcome), outcome.history.control_losses) == ([], 0)


@pytest.mark.releases
def test_a_deadlock_through_the_gil_names_who_holds_and_who_waits(new_lab, release):
    lab, steps = new_lab(release("1.32.0")), [{"run": {"hold": False}}]
    top = {"logging": {"level": "info", "callback": True}}
    found = lab.hunt(
        lab.prepare(scenario(steps, steps, model="builtin:matmul", dims={"batch": 1024}, top=top)), "hang", 2000
    )
    assert "for the GIL, which" in found.symptoms[0].message and "for a mutex, which" in found.symptoms[0].message


def explained(lab, outcome):
    (symptom,) = outcome.symptoms
    entry = Entry(Finding(symptom.kind, symptom.message), symptom.key, {"": outcome})
    Triage(lab.runner, entry, seconds=120).explain()
    return entry.finding


def test_a_failure_among_four_threads_and_twenty_steps_shrinks_to_its_core(lab):
    steps = ["run"] * 5
    subject = lab.prepare(
        scenario(steps, steps, steps, ["run", "run", "end_profiling", "run", "run"], options=PROFILED)
    )
    at = lab.hunt(lab.prepare(run_against_end()), "run_error", strategy="audit").trial.schedule.preemptions[0].at
    noisy = schedule([1, 3, 0, 2], (1, 0, at), (3, 4, None), (2, 2, None))
    finding = explained(lab, lab.run(subject, schedule=noisy))
    assert (finding.threads, finding.steps, finding.preemptions) == (2, 2, 1)
    assert (finding.replay.hits, finding.needs, finding.contract) == (20, ["overlap", "profiler"], "unspecified")


def test_a_failure_of_free_threads_becomes_a_schedule(lab):
    found = lab.hunt(lab.prepare(run_against_end()), "run_error")
    as_if_by_luck = dataclasses.replace(found, trial=dataclasses.replace(found.trial, schedule=None))
    as_if_by_luck.history.switches.clear()
    finding = explained(lab, as_if_by_luck)
    assert (finding.control, finding.replay.hits, finding.replay.tries) == ("instructions", 20, 20)


def test_one_seed_gives_the_same_trials(lab, new_lab):
    def trials_of(lab, seed):
        subject = lab.prepare(run_against_end(), f"seed={seed}")
        portfolio = Portfolio(make_searchers([subject], "explore", 1, 300))
        return [outcome.trial for _, outcome in portfolio.outcomes(lab.runner.run_some)]

    assert trials_of(new_lab(), 1) == trials_of(new_lab(), 1) != trials_of(lab, 2)
