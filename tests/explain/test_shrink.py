from hypothesis import given
from hypothesis import strategies as st

from ortstress.explain.shrink import shrink, without_steps
from ortstress.model.trial import Position, Preemption, Schedule, Step, Thread, Trial


def crowd(*preemptions):
    """Four threads of four steps. A step's input is its own number, 0 to 15."""
    threads = tuple(
        Thread(f"t{thread}", tuple(Step("run", "main", 4 * thread + step) for step in range(4))) for thread in range(4)
    )
    schedule = Schedule((3, 2, 1, 0), tuple(Preemption(*place) for place in preemptions))
    return Trial(("main", "idle"), threads, schedule, fresh_process=True)


def inputs(trial):
    return {step.input for step in trial.steps}


def preempted(trial):
    return [trial.threads[each.thread].steps[each.step].input for each in trial.schedule.preemptions]


def on_time():
    return False


@given(st.sets(st.integers(0, 15), min_size=1, max_size=3))
def test_exactly_the_steps_that_are_needed_remain(needed):
    assert inputs(shrink(crowd(), lambda trial: needed <= inputs(trial), on_time)) == needed


def test_a_needed_preemption_stays_on_its_step_and_the_others_go():
    small = shrink(crowd((0, 1), (2, 3), (3, 0)), lambda trial: 11 in preempted(trial) and 1 in inputs(trial), on_time)
    assert (inputs(small), preempted(small)) == ({1, 11}, [11])


def test_an_idle_session_and_a_needless_fresh_process_go():
    small = shrink(crowd(), lambda trial: True, on_time)
    assert (small.sessions, small.fresh_process) == (("main",), False)


def test_a_needed_fresh_process_stays():
    assert shrink(crowd(), lambda trial: trial.fresh_process, on_time).fresh_process


def test_with_no_time_the_trial_is_left_as_it_was():
    assert shrink(crowd(), lambda trial: True, lambda: True) == crowd()


def test_dropping_a_thread_keeps_the_order_of_the_rest():
    trial = without_steps(crowd(), {(1, step) for step in range(4)})
    assert [trial.threads[index].name for index in trial.schedule.order] == ["t3", "t2", "t0"]


def test_a_preemption_of_a_started_thread_follows_its_new_number():
    trial = without_steps(crowd((5, 0)), {(1, step) for step in range(4)})
    assert trial.schedule.preemptions == (Preemption(4, 0),)


def test_a_lockstep_shrinks_to_the_one_place_where_both_threads_stop():
    threads = tuple(Thread(name, (Step("run", "main"),)) for name in "ab")
    lockstep = tuple(Preemption(thread, 0, Position(site)) for thread in (0, 1) for site in range(2, 18))

    def fails(trial):
        first, second = ([each.at.site for each in trial.schedule.preemptions if each.thread == n] for n in (0, 1))
        return first == second and 11 in first

    small = shrink(Trial(("main",), threads, Schedule((0, 1), lockstep)), fails, on_time)
    assert [(each.thread, each.at.site) for each in small.schedule.preemptions] == [(0, 11), (1, 11)]
