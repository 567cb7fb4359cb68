import numpy as np
import pytest

from ortstress.model.plan import SessionPlan
from ortstress.model.providers import CPU, CUDA
from ortstress.workers.comparison import difference


def plan(**settings):
    return SessionPlan("main", "", "", 1, {}, {"y": 1}, **settings)


def as_tf32(array):
    return (array.view(np.uint32) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize(
    ("provider", "options", "agrees"), [(CUDA, {}, True), (CUDA, {"use_tf32": "0"}, False), (CPU, {}, False)]
)
def test_only_a_provider_that_uses_tf32_gets_room_for_it(provider, options, agrees):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 64, 64)).astype(np.float32)
    found = difference(plan(provider=provider, provider_options=options), "y", [as_tf32(a) @ as_tf32(b)], [a @ b])
    assert (not found) == agrees


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        (np.zeros(5), ""),
        (np.zeros((1, 2)), "rank 2, not 1"),
        (np.zeros(2, int), "type int64"),
        (np.full(2, np.inf), "2 of 2"),
    ],
)
def test_a_random_output_keeps_its_type_rank_and_finiteness(actual, words):
    found = difference(plan(uncompared=("y",)), "y", [actual], [np.ones(2)])
    assert found.startswith(words) and bool(found) == bool(words)
