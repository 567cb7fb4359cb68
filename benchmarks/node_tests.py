"""ONNX's node tests, one for each operator that ORT runs, with their own data: none should give a finding.

python benchmarks/node_tests.py [START_OF_AN_OPERATOR_NAME...]
"""

import os
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Runner
from ortstress.engine.setup.faults import serial_outcomes
from ortstress.errors import BadInput
from ortstress.scenario.sources import read_variants
from ortstress.search.hunt import Reproducer

TRIALS = 12
# The bare run's variant with a pool of two and four callers.
VARIANT = 3


def message_for(value, declared):
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if isinstance(value, list):
        return numpy_helper.from_list(value, declared.name)
    return value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value), declared.name)


def write(case, folder):
    """As the onnx repository lays a test out."""
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    for number, (value, declared) in enumerate(zip(case.data_sets[0][0], case.model.graph.input, strict=True)):
        (data / f"input_{number}.pb").write_bytes(message_for(value, declared).SerializeToString())
    return folder / "model.onnx"


def with_older_opsets(case):
    """A test uses its operator's newest version, which ORT may not have yet."""
    yield case
    (opset, *_), case.model.ir_version = case.model.opset_import, min(case.model.ir_version, 10)
    for version in (21, 17):
        if version < opset.version:
            opset.version = version
            yield case


def first_that_runs(preparer, cases, scratch):
    problem = ""
    for case in cases[:12]:
        for each in with_older_opsets(case):
            model = write(each, Path(tempfile.mkdtemp(dir=scratch)))
            try:
                return each.name, preparer.prepare(read_variants(model)[VARIANT])
            except BadInput as error:
                problem = " ".join(str(error).split())[-160:]
    return problem, None


def main():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    by_operator = defaultdict(list)
    for case in cases:
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
            by_operator[case.model.graph.node[0].op_type].append(case)
    prefixes, counts = tuple(sys.argv[1:]) or "", Counter()
    with tempfile.TemporaryDirectory() as scratch, Runner(sys.executable, Path(scratch)) as runner:
        preparer, reproducer = Preparer(runner, lambda note: None), Reproducer(runner, lambda symptom: True)
        for operator in sorted(name for name in by_operator if name.startswith(prefixes)):
            name, subject = first_that_runs(preparer, by_operator[operator], scratch)
            if subject is None:
                counts["not run by ORT"] += 1
                print(f"{operator}: not run: {name}", flush=True)
                continue
            failed = next(serial_outcomes(runner, subject), None)
            failed = failed or reproducer.search([subject], "stress", float("inf"), trials=TRIALS).outcome
            counts["with a finding" if failed else "passed"] += 1
            counts.update(f"gap {gap.kind}" for gap in subject.setup.sessions[0].gaps)
            if failed:
                print(f"{operator}: {name}: {failed.symptoms[0].kind}: {failed.symptoms[0].message}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
