"""State that is carried from each of a thread's runs into its next."""

import dataclasses

import numpy as np
import onnx.parser
import pytest
from support.lab import kinds, scenario

from ortstress.errors import BadInput
from ortstress.model.history import Call
from ortstress.scenario.carry import left_behind, usual_carry
from ortstress.scenario.model import inspect_model
from ortstress.scenario.suite import suite_for
from ortstress.workers.reference import References
from ortstress.workers.streams import ThreadStreams

RECURRENT = """(float[batch, 4] x, float[batch, 4] state) => (float[batch, 4] y, float[batch, 4] stateN) {
    stateN = Add(x, state)
    y = Tanh(stateN)
}"""
# It refuses a mask that does not span the past and the new positions.
DECODER = """(float[batch, new, 2] x, float[batch, total] attention_mask, float[batch, past, 2] past_key)
    => (float[batch, 2] y, float[batch, total, 2] present_key) {
    present_key = Concat<axis = 1>(past_key, x)
    y = Einsum<equation = "bt,btd->bd">(attention_mask, present_key)
}"""


def saved(folder, graph):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {graph}'), path)
    return path


def streaming(folder, graph, runs=3, **session):
    return scenario(["run"] * runs, ["run"] * runs, model=str(saved(folder, graph)), **session)


def gaps_of(subject):
    return {gap.kind: gap.message for gap in subject.setup.sessions[0].gaps}


@pytest.mark.parametrize(
    ("taken", "given", "is_usual", "looks_carried"),
    [
        ("past_key_values.0.key", "present.0.key", True, True),
        ("state", "stateN", True, True),
        ("h0", "hn", True, True),
        ("cache_in", "cache_out", True, True),
        ("memory", "next_cache", False, True),
        ("audio_in", "audio_out", False, False),
        ("encoder_hidden_states", "last_hidden_state", False, False),
    ],
)
def test_state_is_known_by_its_usual_names(tmp_path, taken, given, is_usual, looks_carried):
    path = saved(tmp_path, RECURRENT)
    model = onnx.load(path)
    model.graph.input[1].name = model.graph.node[0].input[1] = taken
    model.graph.output[1].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = given
    onnx.save(model, path)
    assert usual_carry(inspect_model(path)) == ({taken: given} if is_usual else {})
    assert suite_for(path)["sessions"]["main"].get("carry") == ({taken: given} if is_usual else None)
    assert left_behind(inspect_model(path), {}) == ({taken: given} if looks_carried else {})


def test_a_cache_grows_from_nothing_and_its_mask_keeps_up(lab, tmp_path):
    subject = lab.prepare(streaming(tmp_path, DECODER, carry={"past_key": "present_key"}))
    feeds = References(subject.plan.sessions["main"]).feeds
    first, second = ([step.input for step in thread.steps] for thread in subject.program().threads)
    assert [feeds[number]["past_key"].shape[1] for number in first] == [0, 8, 9]
    assert [feeds[number]["attention_mask"].shape[1] for number in first] == [8, 9, 10]
    assert set(first).isdisjoint(second) and gaps_of(subject) == {}
    assert kinds(lab.run(subject)) == []


def test_a_thread_passes_on_the_arrays_that_it_got(lab, tmp_path):
    plan = lab.prepare(streaming(tmp_path, RECURRENT, carry={"state": "stateN"})).plan
    session = plan.sessions["main"]
    references = References(session)
    # Within the tolerance, so only the runs that follow can show it.
    outputs = [references.expected[0][0][0], np.nextafter(references.expected[0][1][0], np.float32(9))]

    def state_fed_to(number, streams=session.streams):
        thread = ThreadStreams(
            dataclasses.replace(plan, sessions={"main": dataclasses.replace(session, streams=streams)})
        )
        thread.note(Call(0, 0, "run", "main", 0), outputs)
        feed = thread.feed(Call(0, 1, "run", "main", number), references)
        assert references.changed_input(number, feed) is None
        return feed["state"]

    assert session.streams.state_repeats and state_fed_to(1) is outputs[1]
    assert np.array_equal(state_fed_to(2), references.feeds[2]["state"])
    rounding = dataclasses.replace(session.streams, state_repeats=False)
    assert np.array_equal(state_fed_to(1, rounding), references.feeds[1]["state"])


def test_a_race_that_damages_only_the_state_shows_in_the_next_answer(lab, racy, tmp_path):
    keys = racy.session("ScratchMember", nodes=1)
    graph = """(float[2, 16] x, float[2, 16] state) => (float[2, 16] y, float[2, 16] stateN) {
        y = Add(x, state)
        stateN = racy.ScratchMember(y)
    }"""
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "racy": 1]> m {graph}'), tmp_path / "m.onnx"
    )
    session = {"model": str(tmp_path / "m.onnx"), "custom_ops": keys["custom_ops"], "ignore_outputs": ["stateN"]}
    subject = lab.prepare(scenario(["run"] * 2, ["run"] * 2, carry={"state": "stateN"}, **session))
    assert lab.hunt(subject, "wrong_output", match="output 'y'")


def test_state_that_is_not_fed_back_is_a_gap(lab, tmp_path):
    def gap(**more):
        return gaps_of(lab.prepare(streaming(tmp_path, RECURRENT, **more))).get("state_not_carried")

    assert 'carry: {"state": "stateN"}' in gap()
    assert "no thread runs it twice" in gap(runs=1, carry={"state": "stateN"})
    assert gap(carry={}) is gap(carry={"state": "stateN"}) is None


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ({"present_key": "past_key"}, "The input comes first: {past_key: present_key}"),
        ({"past_key": "present"}, "no output 'present'"),
        ({"past_key": "y"}, "cannot feed it: its shape is"),
    ],
)
def test_a_mistaken_carry_is_refused(lab, tmp_path, carry, words):
    with pytest.raises(BadInput, match=words):
        lab.prepare(streaming(tmp_path, DECODER, carry=carry))


def test_the_gap_of_a_random_output_names_the_inputs_that_scale_its_noise(lab, tmp_path):
    graph = """(float[2, 4] x, float[1] level) => (float[2, 4] y) {
        noise = RandomNormalLike(x)
        scaled = Mul(noise, level)
        y = Add(x, scaled)
    }"""
    assert "Zeros in input 'level' might" in gaps_of(lab.prepare(streaming(tmp_path, graph)))["outputs_not_compared"]
    assert gaps_of(lab.prepare(streaming(tmp_path, graph), "sessions.main.inputs.level.value=0")) == {}
