"""`doctor`: tries each capability for real, in a worker."""

import importlib.util
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from ortstress import __version__
from ortstress.cli.running import tell
from ortstress.engine.prepare import Preparer
from ortstress.engine.runner import Runner
from ortstress.engine.runtime import cache_folder, cached_releases, choose_runtime
from ortstress.engine.subject import Subject
from ortstress.errors import CannotRun, OrtStressError
from ortstress.model.plan import Build, ProcessPlan
from ortstress.model.scratch import scratch_folder
from ortstress.scenario.sources import tree_of, variants_of
from ortstress.search.boundary import walk_from
from ortstress.search.pairs import VICTIM, pairs_of
from ortstress.search.rounds import drive, positions_of, surveyed_sites


def examine_machine(ort: str | None, python: str | None) -> int:
    tell(f"ortstress {__version__}, Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
    tell("")
    if not (ort or python or importlib.util.find_spec("onnxruntime")):
        _row(
            "ONNX Runtime",
            False,
            "not installed. A run fetches it into the cache; or: pip install onnxruntime",
        )
        interpreter = None
    else:
        interpreter = choose_runtime(ort, python, tell).python
    works = interpreter is None or _examine_ort(interpreter)
    has_dask = importlib.util.find_spec("distributed") is not None
    _row("--cluster", has_dask, "Dask is installed" if has_dask else "install ortstress with the extra dask")
    cached = cached_releases()
    _row("--ort", True, f"cached in {cache_folder()}: {', '.join(cached) or 'nothing yet'}")
    return 0 if works else 3


def _examine_ort(python: str) -> bool:
    with scratch_folder() as scratch, Runner(python, Path(scratch)) as runner:
        if not _try("ONNX Runtime", lambda: _describe(runner.build_of(ProcessPlan()), python)):
            return False
        _try("scheduler", lambda: _try_scheduler(runner))
        _try("C API", lambda: _try_c_api(runner))
        _try("CUDA graphs", lambda: _try_lanes(runner, "cuda"))
        _try("WebGPU graphs", lambda: _try_lanes(runner, "webgpu"))
        _try("QNN", lambda: _try_provider(runner, "qnn"))
        _try("OpenVINO", lambda: _try_provider(runner, "openvino"))
    return True


def _row(name: str, works: bool, text: str) -> None:
    tell(f"{'ok' if works else 'no':<4}{name:<15}" + text.replace("\n  ", "\n" + " " * 19))


def _try(name: str, attempt: Callable[[], str]) -> bool:
    try:
        _row(name, True, attempt())
    except OrtStressError as error:
        _row(name, False, str(error))
        return False
    return True


def _describe(build: Build, python: str) -> str:
    return f"{build.version}{'' if python == sys.executable else f' in {python}'}, with {', '.join(build.providers)}"


def _subject(runner: Runner, step: str = "run", api: str = "python", provider: str = "cpu") -> Subject:
    session = {"model": "builtin:mlp", "provider": provider, "options": {"intra_op_num_threads": 1}}
    scenario = {
        "api": api,
        "sessions": {"main": session},
        "actors": {"callers": {"threads": 2, "steps": [step]}},
    }
    (variant,) = variants_of(tree_of(scenario, "doctor"), Path("doctor"))
    return Preparer(runner, lambda note: None).prepare(variant)


def _try_scheduler(runner: Runner) -> str:
    subject = _subject(runner)
    if subject.build.control != "instructions":
        raise CannotRun(f"threads switch between steps only: {subject.build.control_note}")
    pair = pairs_of(subject.program())[0]
    points = positions_of(surveyed_sites(runner.run(subject, pair.trial(None, survey=True)), VICTIM, 0))
    if not drive(walk_from(pair, points[len(points) // 2]), lambda trial: runner.run(subject, trial)):
        raise CannotRun("threads stop at calls inside ORT, but single-stepping does not work here")
    return f"stops threads at any instruction inside ORT (it passed {len(points)} hooks in a small run)"


def _try_c_api(runner: Runner) -> str:
    features = _subject(runner, api="c").build.features
    return "with run-level profiling" if "run_profiling" in features else "run-level profiling needs ORT 1.25"


def _try_provider(runner: Runner, provider: str) -> str:
    modules = _subject(runner, provider=provider).build.modules[1:]
    controlled = f"threads stop inside {', '.join(modules)}" if modules else "threads cannot be stopped inside it"
    return f"a small model ran, and {controlled}"


def _try_lanes(runner: Runner, provider: str) -> str:
    _subject(runner, "replay", provider=provider)
    return "a graph was captured, and its trace shows the replay"
