"""A run is stopped just after it has looked at the profiler."""

import pytest
from support.lab import PROFILED, replays, scenario


@pytest.mark.parametrize("model", ["mlp", "conv", "control_flow"])
def test_the_profilers_race_is_found_in_three_trials(lab, model):
    subject = lab.prepare(scenario(["run"], ["end_profiling"], model=f"builtin:{model}", options=PROFILED))
    assert replays(lab, lab.hunt(subject, "run_error", trials=3, strategy="first_look"), times=3) == 3


def test_a_guarded_session_passes(lab):
    subject = lab.prepare(scenario(["run"], ["end_profiling"], options=PROFILED, guard="drain"))
    assert lab.hunt(subject, trials=3, strategy="first_look") is None
