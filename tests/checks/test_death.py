"""Deaths are told apart by where they happened."""

import pytest
from onnx import helper
from support.lab import kinds, scenario, schedule
from support.models import save_model, tensor

SIX_RUNS = ["run"] * 6


def death_of(lab, planted, op, threads=1):
    outcome = lab.run(lab.prepare(scenario(SIX_RUNS, **planted(op)), f"actors.t0.threads={threads}"))
    (symptom,) = outcome.symptoms
    return symptom, outcome.history


def test_two_crashes_without_a_message_are_two_findings_and_one_is_one(lab, planted):
    first, again, other = (death_of(lab, planted, op)[0] for op in ("Crashes", "Crashes", "CrashesElsewhere"))
    assert first.kind == other.kind == "crash"
    assert first.key == again.key != other.key


def test_two_hangs_are_two_findings_however_many_threads_are_stuck(lab, planted):
    places = [("Hang", 1), ("Hang", 3), ("HangElsewhere", 1)]
    first, again, other = (death_of(lab, planted, op, threads)[0] for op, threads in places)
    assert first.kind == other.kind == "hang"
    assert first.key == again.key != other.key


@pytest.mark.parametrize("changes", [{}, {"schedule": schedule([0])}], ids=["free", "controlled"])
def test_a_real_breakpoint_is_a_crash_and_no_hang(lab, planted, changes):
    outcome = lab.run(lab.prepare(scenario(SIX_RUNS, **planted("Breakpoint"))), **changes)
    assert kinds(outcome) == ["crash"] and "SIGTRAP" in outcome.symptoms[0].message


def test_a_stack_overflow_leaves_its_stack(lab, planted):
    symptom, history = death_of(lab, planted, "Overflows")
    assert "Native thread" in history.stderr
    (crashed,) = [stack for stack in history.death.stacks if stack.has_crashed]
    assert symptom.cause.startswith("faulty+") and crashed.thread == 0
    assert len(crashed.frames) > 20 and "in take_steps" in history.stderr


def test_a_crash_ends_as_one_with_its_stack_while_another_thread_holds_the_loaders_lock(lab, planted):
    symptom, history = death_of(lab, planted, "CrashesBesideLoader")
    assert symptom.kind == "crash" and "faulty.so+" in history.stderr


def test_a_crash_in_a_forked_trial_is_the_same_finding(lab, planted, tmp_path):
    node = helper.make_node("Crashes", ["x"], ["y"], domain="planted")
    model = save_model(tmp_path / "crashes.onnx", [node], [tensor("x", [1])], [tensor("y", [1])])
    subject = lab.prepare(scenario(SIX_RUNS, **planted("Crashes") | {"model": model}))
    free, forked = lab.run(subject), lab.run(subject, schedule=schedule([0]), from_template=True)
    assert free.symptoms == forked.symptoms != []
