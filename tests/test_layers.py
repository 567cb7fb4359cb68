import re
import sys

from support.lab import ROOT

from ortstress.model.steps import CLOSE, STEPS

LAYERS = """
    model errors text scheduler adapters profiling live workers scenario checks engine search explain cases
    campaign report cluster testing
"""
PACKAGE = ROOT / "ortstress"


def imports_of(path):
    return re.findall(r"^\s*(?:from|import) ([\w.]+)", path.read_text(), re.MULTILINE)


def test_imports_flow_one_way():
    rank = {name: number for number, name in enumerate([*LAYERS.split(), "pytest_plugin", "cli"])}
    # A worker runs a target, in forks and threads that the worker provides.
    rank["targets"] = rank["workers"]
    backwards = [
        (str(path), module)
        for path in PACKAGE.rglob("*.py")
        if (layer := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) in rank
        for module in imports_of(path)
        if module.startswith("ortstress.") and rank[module.split(".")[1]] > rank[layer]
    ]
    assert backwards == []


def test_a_worker_needs_nothing_that_its_interpreter_may_lack():
    allowed = {*sys.stdlib_module_names, "ortstress", "numpy", "anyio", "onnxruntime", "onnxruntime_ep_webgpu", "cupy"}
    paths = [
        path
        for layer in ("model", "adapters", "scheduler", "targets", "workers")
        for path in (PACKAGE / layer).rglob("*.py")
    ]
    assert {module.split(".")[0] for path in paths for module in imports_of(path)} <= allowed


def test_a_steps_kind_is_compared_with_a_literal_in_at_most_three_files():
    kind = "|".join([*STEPS, CLOSE])
    compares = re.compile(rf"""kind (?:[=!]=|(?:not )?in) [({{\[]?"(?:{kind})"|"(?:{kind})" (?:not )?in \w*kinds""")
    assert len([path for path in PACKAGE.rglob("*.py") if compares.search(path.read_text())]) <= 3
