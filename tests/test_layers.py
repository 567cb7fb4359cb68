import re
import sys

from support.lab import ROOT

LAYERS = """
    data errors text profiling live scheduler worker scenario checks engine search explain cases
    campaign report cluster testing
"""
PACKAGE = ROOT / "ortstress"


def imports_of(path):
    return re.findall(r"^\s*(?:from|import) ([\w.]+)", path.read_text(), re.MULTILINE)


def test_imports_flow_one_way():
    rank = {name: number for number, name in enumerate([*LAYERS.split(), "pytest_plugin", "cli"])}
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
    paths = [path for layer in ("data", "scheduler", "worker") for path in (PACKAGE / layer).rglob("*.py")]
    assert {module.split(".")[0] for path in paths for module in imports_of(path)} <= allowed
