from support.lab import replays, scenario


def logging_runs(lab, level):
    top = {"logging": {"level": level, "callback": True}}
    steps = [{"run": {"hold": False}}]
    return lab.prepare(scenario(steps, steps, model="builtin:matmul", dims={"batch": [16, 1024]}, top=top))


def test_a_callback_under_a_mutex_meets_a_thread_that_holds_the_gil(lab):
    found = lab.hunt(logging_runs(lab, "info"), "hang", trials=3, strategy="random")
    assert found.history.death.deadlock and replays(lab, found, times=2) == 2


def test_runs_that_never_call_back_get_no_such_trials(lab):
    seen = []
    assert lab.hunt(logging_runs(lab, "warning"), trials=3, strategy="random", on_outcome=seen.append) is None
    assert [outcome.trial.survey for outcome in seen] == [True, False, False]
    assert all(call.locked_gil_point is None for call in seen[0].history.calls)
