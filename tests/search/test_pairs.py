from ortstress.model.sites import native_site
from ortstress.model.trial import Position, Preemption, Step, Thread, Trial
from ortstress.search.pairs import RIVAL, VICTIM, pairs_of


def program(*threads, sessions=("main",)):
    def step(text):
        kind, _, session = text.partition("@")
        return Step(kind, session or "main")

    return Trial(sessions, tuple(Thread(f"t{n}", tuple(map(step, steps))) for n, steps in enumerate(threads)))


def duels(trial):
    return [[[step.kind for step in thread.steps] for thread in pair.program.threads] for pair in pairs_of(trial)]


def test_one_thread_has_no_pairs():
    assert duels(program(["run", "end_profiling"])) == []


def test_equal_threads_give_each_duel_once():
    assert duels(program(*[["run"]] * 4)) == [[["run"], ["run"]]]


def test_each_side_is_the_victim_once_and_unlike_steps_come_first():
    assert duels(program(["run"], ["run"], ["end_profiling"])) == [
        [["run"], ["end_profiling"]],
        [["end_profiling"], ["run"]],
        [["run"], ["run"]],
    ]


def test_a_step_keeps_those_that_its_thread_did_before_it():
    assert [["run"], ["start_profiling", "end_profiling"]] in duels(
        program(["run"], ["start_profiling", "end_profiling"])
    )


def test_a_pair_has_only_the_sessions_that_it_uses():
    pairs = pairs_of(program(["run@a"], ["run@a"], sessions=("a", "idle")))
    assert [pair.program.sessions for pair in pairs] == [("a",)]


def test_the_rivals_lead_in_runs_before_the_victim_starts():
    (pair,) = [p for p in pairs_of(program(["run"], ["start_profiling", "end_profiling"])) if p.last_step(RIVAL)]
    at = Position(native_site(1, 16))
    schedule = pair.trial(at).schedule
    assert schedule.order == (RIVAL, VICTIM)
    assert schedule.preemptions == (Preemption(RIVAL, 1), Preemption(VICTIM, 0, at))
