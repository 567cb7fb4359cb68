"""`exec` on real programs and the real ORT. One file, so that they are built once."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest
from support.lab import COMMAND, Result
from support.native import SOURCES, build_programs, prepared

from ortstress.cases.command import open_command_case
from ortstress.cases.confinement import Allowed
from ortstress.errors import BadInput, CannotRun
from ortstress.model.command import MEMORY_ACCESSED, Rule
from ortstress.search.hunt import Reproducer

pytestmark = pytest.mark.slow

RACES = {
    "late_read": ("exit_status", "exited with 1"),
    "swap": ("misuse", "a session was"),
    "double_load": ("misuse", "a session was released while in use"),
    "lost_count": ("exit_status", "exited with 1"),
    "lock_order": ("hang", "for a mutex, which thread 1 holds"),
    "gives_up": ("misuse", "a session was released while in use"),
    "cleared": ("crash", "SIGSEGV"),
    "async_input": ("misuse", "ReleaseValue during RunAsync"),
}
MISUSES = {
    "releases_session": (Rule.RELEASED_IN_USE, "ReleaseSession"),
    "releases_value": (Rule.RELEASED_IN_USE, "ReleaseValue"),
    "releases_options": (Rule.RELEASED_IN_USE, "ReleaseRunOptions"),
    "releases_binding": (Rule.RELEASED_IN_USE, "ReleaseIoBinding"),
    "releases_environment": (Rule.RELEASED_IN_USE, "ReleaseEnv"),
    "shares_binding": (Rule.SHARED_BINDING, "RunWithBinding"),
    "shares_value": (Rule.SHARED_BUFFER, "Run"),
    "shares_buffer": (Rule.SHARED_BUFFER, "Run"),
    "changes_input": (Rule.INPUT_CHANGED, "Run"),
    "exits": (Rule.EXIT_IN_RUN, ""),
}
LEGAL_USES = ["shares_session_and_input", "releases_bound_value", "unsets_terminate", "releases_second_environment"]
CORRECT = ["loops_until_stopped", "starts_together", "has_a_deadline", "leaves_main_early"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture
def program(folder, tmp_path):
    return lambda *arguments: prepared(folder, tmp_path, "./programs", *arguments)


@pytest.fixture
def ortstress(folder, tmp_path):
    def run(verb, *arguments, **variables):
        out = tmp_path / f"out{len(list(tmp_path.iterdir()))}"
        command = [*COMMAND, verb, f"--out={out}", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        assert "Traceback" not in done.stderr and "itself failed" not in done.stdout
        return Result(done.returncode, done.stdout + done.stderr, out)

    return run


def assert_quiet(outcomes):
    assert [each.symptoms for each in outcomes if each.symptoms] == []
    assert [each.gave_up for each in outcomes if each.gave_up] == []
    assert not any(each.history.control_losses or each.history.stderr for each in outcomes)
    assert any(each.history.switches for each in outcomes)


def replays_in_new_processes(tested, outcome, times=3):
    reproducer = Reproducer(tested.runner, lambda symptom: symptom == outcome.symptoms[0])
    trial = dataclasses.replace(outcome.trial, from_template=False)
    return reproducer.repeat(tested.subject, trial, times, float("inf")).rate.hits == times


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found_within_50_trials_and_replays(program, name):
    with program(name) as tested:
        failing = tested.search(50)[-1]
        assert [(symptom.kind, RACES[name][1] in symptom.message) for symptom in failing.symptoms] == [
            (RACES[name][0], True)
        ]
        assert replays_in_new_processes(tested, failing, 2)


@pytest.mark.parametrize("name", RACES)
def test_its_twin_stays_quiet_and_under_control(program, name):
    with program(name, "fixed") as tested:
        assert_quiet(tested.search(30))


def test_a_race_replays_with_a_pool(program, monkeypatch):
    monkeypatch.setenv("POOL", "3")
    with program("double_load") as tested:
        failing = tested.search(50)[-1]
        assert failing.symptoms and not failing.history.control_losses
        assert replays_in_new_processes(tested, failing)


def test_a_window_with_no_call_in_it_is_found_by_the_audit(program):
    with program("lost_count") as tested:
        outcomes = tested.search(50)
    (audit,) = [each for each in outcomes if each.trial.audit]
    (preemption,) = outcomes[-1].trial.schedule.preemptions
    assert preemption.at.address in {
        event.site for event in audit.history.command.events if event.kind == MEMORY_ACCESSED
    }


@pytest.mark.parametrize("name", MISUSES)
def test_a_misuse_is_found_with_the_stacks_of_its_threads(program, name):
    with program(name) as tested:
        misuse = tested.search(15)[-1].history.command.misuse
    assert (misuse.rule, misuse.later.function) == MISUSES[name]
    # Nothing tells which thread wrote to an input.
    for side in [misuse.later] if misuse.rule is Rule.INPUT_CHANGED else [misuse.later, misuse.earlier]:
        assert any(library.endswith("/programs") for library, _ in side.frames)


@pytest.mark.parametrize("name", [*LEGAL_USES, *CORRECT])
def test_what_is_allowed_stays_quiet(program, name):
    with program(name) as tested:
        assert tested.subject.plan.command.may_fork
        assert_quiet(tested.search(15))


@pytest.mark.parametrize("name", ["serves_a_socket", "uses_up_a_file", "starts_under_a_lock"])
def test_a_program_that_forks_would_change_is_started_anew(program, name):
    with program(name) as tested:
        outcomes = tested.search(5)
    assert_quiet(outcomes)
    assert not outcomes[-1].history.command.was_forked


@pytest.mark.parametrize("variant", ["racy", "fixed"])
def test_a_managed_runtime_is_scheduled_at_its_calls_and_keeps_its_signals(folder, tmp_path, variant):
    words = sys.executable, "-I", "-S", str(SOURCES / "managed.py"), variant
    with prepared(folder, tmp_path, *words) as tested:
        assert tested.subject.build.control == "calls"
        outcomes = tested.search(5)
        if variant == "fixed":
            assert_quiet(outcomes)
        else:
            assert outcomes[-1].symptoms[0].kind == "exit_status"
            assert replays_in_new_processes(tested, outcomes[-1])


def test_a_program_behind_a_shell_is_found(folder, tmp_path):
    with prepared(folder, tmp_path, "sh", "-c", "./programs releases_session; exit 0") as tested:
        assert tested.search(5)[-1].symptoms[0].kind == "misuse"


def test_a_trials_children_end_with_it(program, folder):
    with program("leaves_a_daemon") as tested:
        assert tested.search(4)[-1].history.command.was_forked
        daemons = [int(pid) for pid in (folder / "daemons").read_text().split()]
        assert len(daemons) > 4 and not any(map(psutil.pid_exists, daemons))


def test_a_program_that_fails_on_its_own_leftovers_has_no_finding(program):
    with pytest.raises(CannotRun, match="leaves files behind"), program("runs_only_once") as tested:
        tested.search(1)


def test_a_status_that_plain_runs_give_is_a_gap_and_no_finding(program):
    with program("always_exits_with_7") as tested:
        assert_quiet(tested.search(5))
        assert [kind for kind, _ in tested.subject.plan.command.gaps] == ["status_not_zero"]


@pytest.mark.parametrize(
    ("words", "error", "reason"),
    [
        (["true"], CannotRun, "never reached ORT"),
        (["sh", "-c", "echo no model; exit 4"], CannotRun, "exited with 4 before it reached ORT(.|\n)*no model"),
        (["env", "-u", "LD_PRELOAD", "./programs", "swap", "fixed"], CannotRun, "clears LD_PRELOAD"),
        (["./absent"], BadInput, "cannot run './absent'"),
    ],
)
def test_a_command_that_cannot_be_watched_says_why(folder, tmp_path, words, error, reason):
    with pytest.raises(error, match=reason), prepared(folder, tmp_path, *words):
        pass


def test_a_finding_has_a_case_that_replays_only_when_allowed(ortstress):
    options = ["--set=search.stop_at=misuse", "--budget=10m", "-j2"]
    found = ortstress("exec", *options, "--", "./programs", "releases_session", SECRET="not-for-a-case")
    assert found.status == 1 and found.text.index("many times") < found.text.index("misuse")
    finding, case = found.finding("misuse"), found.case("misuse")
    assert finding["replay"]["hits"] == finding["replay"]["tries"] > 0
    assert [stack["title"] for stack in finding["stacks"][:2]] == ["main, in ReleaseSession", "thread 1, in Run"]
    assert all("[programs+0x" in " ".join(stack["frames"]) for stack in finding["stacks"][:2])
    assert [path.name for path in case.iterdir()] == ["case.json"]
    stored = (case / "case.json").read_text()
    assert json.loads(stored)["command"]["words"] == ["./programs", "releases_session"]
    assert "not-for-a-case" not in stored and str(case.parents[3]) not in stored
    with pytest.raises(BadInput, match=r"./programs releases_session.*--allow-native"):
        open_command_case(case, Allowed())
    assert shlex.split(finding["command"])[-1] == "--allow-native"
    replayed = ortstress("replay", case, "--allow-native", "--times=3")
    assert (replayed.status, replayed.report["reason"]) == (1, "reproduced in 3 of 3 tries")


def test_a_pass_needs_a_second_thread(ortstress):
    passed = ortstress("exec", "--set=search.trials=60", "--budget=10m", "--", "./programs", "unsets_terminate")
    assert (passed.status, passed.report["gaps"]) == (0, [])
    alone = ortstress("exec", "--", "./programs", "has_one_thread")
    assert alone.status == 3 and "started no thread" in alone.report["reason"]
