"""Correct scenarios that put ORT's pools to work, and schedules for them. benchmarks/pools.py uses them too."""

import dataclasses

import numpy as np
from onnx import helper, numpy_helper

from ortstress.model.trial import Preemption, Schedule
from ortstress.search.rounds import unordered_positions
from support.lab import scenario
from support.models import save_model, tensor


def _weights(*shape):
    return numpy_helper.from_array(np.random.default_rng(0).uniform(-0.1, 0.1, shape).astype("f"), "w")


def _two_callers(intra, step="run", options=None, **session):
    return scenario([step] * 2, [step] * 2, options={"intra_op_num_threads": intra, **(options or {})}, **session)


def _of_one_node(folder, intra, op, inputs, shape, weights, **attributes):
    node = helper.make_node(op, inputs, ["y"], **attributes)
    path = save_model(folder / f"{op}.onnx", [node], [tensor("x", shape)], [tensor("y", None)], [weights])
    return _two_callers(intra, model=path)


_MATMUL = {"model": "builtin:matmul", "dims": {"batch": 64}}
_PARALLEL = {"execution_mode": "ORT_PARALLEL", "inter_op_num_threads": 2}
POOLED = {
    "MatMul": lambda folder, intra: _two_callers(intra, **_MATMUL),
    "Conv": lambda folder, intra: _of_one_node(folder, intra, "Conv", "xw", [1, 16, 32, 32], _weights(16, 16, 3, 3)),
    "GRU": lambda folder, intra: _of_one_node(
        folder, intra, "GRU", "xww", [3, 16, 128], _weights(1, 384, 128), hidden_size=128
    ),
    "ORT_PARALLEL": lambda folder, intra: _two_callers(intra, options=_PARALLEL, model="builtin:branching"),
    "run_async": lambda folder, intra: _two_callers(intra, {"run_async": {"keep": ["inputs", "options"]}}, **_MATMUL),
    "global pool": lambda folder, intra: _two_callers(0, top={"global_thread_pool": {"intra": intra}}, **_MATMUL),
}


def random_schedules(runner, subject, rng, count):
    """Trials with up to six preemptions, at points of either caller."""
    program = subject.program()
    order = tuple(range(len(program.threads)))
    calls = runner.run(subject, dataclasses.replace(program, schedule=Schedule(order), survey=True)).history.calls
    places = [Preemption(call.thread, call.step, at) for call in calls for at in unordered_positions(call.sites)]
    schedules = [Schedule(order, tuple(rng.sample(places, rng.randint(1, 6)))) for _ in range(count)]
    return [dataclasses.replace(program, schedule=schedule) for schedule in schedules]


def switches_of(outcome):
    """The order of all preemptions and calls, and which of the started threads ran."""
    history = outcome.history
    events = [(switch.begin, switch.where) for switch in history.switches]
    events += [(time, (call.thread, call.step)) for call in history.calls for time in (call.begin, call.end)]
    return [event for _, event in sorted(events, key=lambda event: event[0])], [each.thread for each in history.started]
