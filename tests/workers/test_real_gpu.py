"""For a machine with an NVIDIA GPU: `python benchmarks/gpu.py` runs these, then the benchmark."""

import os

import pytest
from support.lab import PROFILED, kinds, scenario, trials

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs an NVIDIA GPU")]


def test_the_bundled_scenario_passes(cli):
    result = cli("run", "cuda-graphs", *trials(5))
    assert result.status == 0 and len(result.report["streams"]) == 4, result.text


@pytest.mark.parametrize("model", ["mlp", "conv", "branching"])
def test_every_replay_is_right_and_is_in_the_trace(cli, model):
    data = scenario(*[["replay"] * 50] * 4, model=f"builtin:{model}", provider="cuda", options=PROFILED)
    result = cli("run", data, "--strategy=stress", *trials(2))
    assert (result.status, result.report["variants"][0]["proven_replays"]) == (0, 400), result.text


def test_a_stale_buffer_is_caught(lab):
    assert kinds(lab.run(lab.prepare(scenario([{"replay": {"stale": True}}], provider="cuda")))) == ["wrong_output"]
