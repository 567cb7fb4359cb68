"""Nodes and functions are listed last first here, which is the worst order for a walk."""

import cProfile

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.models import tensor

from ortstress.scenario.model_graph import Uses, needs_unique_indices, random_outputs


def chain(length):
    return [helper.make_node("Identity", [f"v{n}"], [f"v{n + 1}"]) for n in reversed(range(length))]


def model_of(nodes, functions=(), weights=()):
    nodes = [*nodes, helper.make_node("Neg", ["x"], ["steady"])]
    outputs = [tensor("y", [1]), tensor("steady", [1])]
    return helper.make_model(helper.make_graph(nodes, "g", [tensor("x", [1])], outputs, weights), functions=functions)


def noise_through_nodes(length):
    ends = [helper.make_node("Neg", [f"v{length}"], ["y"]), helper.make_node("RandomNormalLike", ["x"], ["v0"])]
    return model_of([*chain(length), *ends])


def noise_through_functions(length):
    bodies = [helper.make_node(f"F{n - 1}" if n else "RandomNormalLike", ["x"], ["y"]) for n in range(length)]
    functions = [helper.make_function("", f"F{n}", ["x"], ["y"], [body], []) for n, body in enumerate(bodies)]
    return model_of([helper.make_node(f"F{length - 1}", ["x"], ["y"])], functions[::-1])


def calls_to_find_the_noise(model):
    with cProfile.Profile() as profile:
        assert random_outputs(model) == ("y",)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("make", [noise_through_nodes, noise_through_functions])
def test_twice_the_graph_takes_twice_the_calls(make):
    assert calls_to_find_the_noise(make(400)) < 2.5 * calls_to_find_the_noise(make(200))


@pytest.mark.parametrize(("source", "is_needed"), [("v0", True), ("x", False)])
def test_only_an_input_that_reaches_a_scatters_indices_needs_to_be_unique(source, is_needed):
    model = model_of([helper.make_node("ScatterElements", ["x", "v50", "x"], ["y"]), *chain(50)])
    assert needs_unique_indices(model.graph, [source]) is is_needed


def test_an_input_is_followed_to_its_table_and_once_round_a_cycle():
    ends = [helper.make_node("Gather", ["table", "v50"], ["y"]), helper.make_node("Identity", ["v50"], ["v0"])]
    model = model_of([*ends, *chain(50)], weights=[numpy_helper.from_array(np.zeros((7, 2)), "table")])
    assert Uses(model.graph).of("v0").table_rows == 7
