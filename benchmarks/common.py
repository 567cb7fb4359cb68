"""What the benchmarks share. Every figure is a ratio to a baseline that is measured in the same run."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

from ortstress.scenario.builtin import build_model

ORTSTRESS = [sys.executable, "-m", "ortstress"]
ONE_THREAD = {"intra_op_num_threads": 1}
PROFILED = {"enable_profiling": True, **ONE_THREAD}
# Student's t for 95%, by degrees of freedom.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09, 29: 2.05}


def scenario(actors, model="builtin:mlp", options=ONE_THREAD, session=None, **top):
    return {"sessions": {"main": {"model": model, "options": options, **(session or {})}}, "actors": actors, **top}


def start(data, folder, *options, env=None):
    (Path(folder) / "scenario.yaml").write_text(json.dumps(data))
    command = [*ORTSTRESS, "run", f"{folder}/scenario.yaml", f"--out={folder}/out", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)


def report_of(process, folder):
    text = process.communicate()[0]
    if process.returncode not in (0, 1):
        sys.exit(text)
    return json.loads((Path(folder) / "out/report.json").read_text())


def run(data, *options, env=None):
    with tempfile.TemporaryDirectory() as folder:
        return report_of(start(data, folder, *options, env=env), folder)


def bare_session(model, prefix=None):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_profiling, options.profile_file_prefix = prefix is not None, prefix or ""
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def builtin(name):
    return build_model(name).SerializeToString()


def minilm():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def with_interval(values, digits=2):
    """The mean and its 95% confidence interval."""
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    return f"{statistics.mean(values):.{digits}f} ± {t * statistics.stdev(values) / len(values) ** 0.5:.{digits}f}"


def row(what, ratio, target="", detail=""):
    print(f"| {what} | {ratio} | {target} | {detail} |", flush=True)


def header():
    print(
        f"ONNX Runtime {ort.__version__}, {os.cpu_count()} cores\n\n| What | Result | Target | Detail |\n"
        + "|---" * 4
        + "|"
    )
