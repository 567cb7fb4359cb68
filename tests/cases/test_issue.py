import pytest

from ortstress.cases.issue import title_of
from ortstress.engine.results import Finding

CHECK = (
    "run failed: profiler.cc:27 onnxruntime::TimePoint onnxruntime::profiling::Profiler::Start() enabled_ was false."
)


@pytest.mark.parametrize(
    ("finding", "title"),
    [
        (
            Finding(
                "wrong_output", "", needs=["pool"], op_type="ScatterND", function="Scatter", function_is_guess=True
            ),
            "`ScatterND`: wrong output in `Scatter` (guess) with a thread pool",
        ),
        (
            Finding("run_error", CHECK, needs=["overlap", "profiler"]),
            "Error `enabled_ was false` with overlapping calls and profiling",
        ),
        (
            Finding("crash", "SIGSEGV in run", needs=[], function="Compute"),
            "Crash (SIGSEGV) in `Compute` on one thread",
        ),
        (Finding("hang", "no progress", op_type="a`b\n# c"), "`` a`b\\n# c ``: hang"),
    ],
)
def test_the_title_has_the_operator_the_symptom_and_the_function_as_far_as_known(finding, title):
    assert title_of(finding, "1.32.0") == f"{title} (ONNX Runtime 1.32.0)"
