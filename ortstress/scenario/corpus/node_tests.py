"""Examples from the node tests of the installed onnx package."""

import functools
import warnings
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase

from ortstress.scenario.corpus.example import Example, Value


@functools.cache
def node_test_examples() -> list[Example]:
    """Takes about ten seconds, since onnx computes every test's answer as it collects them."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)  # type: ignore[arg-type,unused-ignore]
    # The `_expanded` tests spell an operator out in others, which have tests of their own.
    examples = (_example(case) for case in cases if "_expanded" not in case.name)
    return [example for example in examples if example is not None]


def _example(case: TestCase) -> Example | None:
    if case.model is None or len(case.model.graph.node) != 1 or not case.data_sets:
        return None
    graph, values = case.model.graph, {}
    for declared, given in zip(graph.input, case.data_sets[0][0], strict=True):
        value = _feedable(given)
        if value is None:
            return None
        values[declared.name] = value
    return Example(
        name=case.name.removeprefix("test_"),
        node=graph.node[0],
        opsets={opset.domain: opset.version for opset in case.model.opset_import},
        values=values,
        optional=[declared.name for declared in graph.input if declared.type.HasField("optional_type")],
    )


def _feedable(given: Any) -> Value | None:
    """None for what ORT's Python API cannot take, such as float8, and for what has no type to read."""
    if given is None or (isinstance(given, list) and not given):
        return None
    if isinstance(given, list):
        return [np.asarray(item) for item in given]
    array = numpy_helper.to_array(given) if isinstance(given, TensorProto) else np.asarray(given)
    if array.dtype.kind == "U":
        return array.astype(object)
    return array if array.dtype.isbuiltin == 1 else None
